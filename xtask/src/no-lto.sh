#!/bin/sh
# A wrapper of rustc. In a profile, `lto = "off"` would have cargo build every dependency again.
exec "$@" -Clto=off
