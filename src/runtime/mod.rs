//! Runs the roles on real cores, sockets and disks.
