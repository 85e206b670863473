//! A virtual machine may hand free memory back to its host, and then the next touch of it costs
//! several times as much.

/// Leaves so many bytes free and recently used.
pub fn warm(bytes: usize) {
    std::hint::black_box(vec![1u8; bytes]);
}
