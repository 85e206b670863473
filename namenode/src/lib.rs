//! Basalt's name node: the namespace, leases and block placement.
