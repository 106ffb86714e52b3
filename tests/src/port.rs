//! A port on loopback for a server that cannot choose its own, or for none.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

/// It refuses connections until a server that asks for it by number listens there. While it is held,
/// the kernel gives it to nobody who asks for any port.
pub struct ReservedPort {
    pub address: SocketAddrV4,
    _socket: OwnedFd,
}

impl ReservedPort {
    pub fn choose() -> Self {
        let (family, kind) = (AddressFamily::INET, SocketType::STREAM);
        let socket = net::socket_with(family, kind, SocketFlags::CLOEXEC, None).unwrap();
        sockopt::set_socket_reuseaddr(&socket, true).unwrap();
        net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
        Self {
            address: net::getsockname(&socket).unwrap().try_into().unwrap(),
            _socket: socket,
        }
    }
}
