#!/bin/sh
# Starts five short processes again and again, and prints a line for each program built.
while gcc -O1 -DSEED=1 -o /dev/null tree.c; do
    echo built
done
