//! The C interface of MIT's GSS-API library (RFC 2744), which is loaded when it is first needed.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::OnceLock;

use basalt_proto::{Result, error};
use libloading::Library;

const FILE: &str = "libgssapi_krb5.so.2";

/// A name, a credential or a context.
pub type Handle = *mut c_void;
/// An optional argument that is always left out.
type Unused = *mut c_void;

#[repr(C)]
pub struct Buffer {
    pub length: usize,
    pub value: *mut u8,
}

#[repr(C)]
pub struct Oid {
    length: u32,
    elements: *const u8,
}

#[repr(C)]
pub struct OidSet {
    pub count: usize,
    pub elements: *const Oid,
}

/// Pairs of a key and a value.
#[repr(C)]
pub struct Store {
    pub count: u32,
    pub elements: *const [*const c_char; 2],
}

impl Buffer {
    pub const EMPTY: Self = Self { length: 0, value: null_mut() };

    /// The library only reads an input buffer, which must not outlive `bytes`.
    pub fn input(bytes: &[u8]) -> Self {
        Self { length: bytes.len(), value: bytes.as_ptr().cast_mut() }
    }
}

impl Oid {
    pub const KERBEROS: Self = Self::new(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02");
    pub const SPNEGO: Self = Self::new(b"\x2b\x06\x01\x05\x05\x02");
    /// The type of the name `SERVICE@HOST`.
    pub const HOST_BASED_NAME: Self = Self::new(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x01\x04");
    pub const PRINCIPAL_NAME: Self = Self::new(b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01");

    const fn new(der: &'static [u8]) -> Self {
        Self { length: der.len() as u32, elements: der.as_ptr() }
    }
}

/// Declares the functions. Each also takes the minor status first, and returns the major one.
macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        pub struct Api {
            $(pub $name: unsafe extern "C" fn(*mut u32, $($argument),*) -> u32,)*
            _library: Library,
        }

        fn load() -> Result<Api, libloading::Error> {
            // SAFETY: the library may be loaded at any time, the types are those of its header, and
            // it stays loaded for as long as the pointers exist.
            unsafe {
                let library = Library::new(FILE)?;
                Ok(Api {
                    $($name: *library.get(concat!("gss_", stringify!($name)).as_bytes())?,)*
                    _library: library,
                })
            }
        }
    };
}

functions! {
    acquire_cred_from(Handle, u32, *const OidSet, c_int, *const Store, *mut Handle, Unused, Unused);
    inquire_cred(Handle, *mut Handle, *mut u32, Unused, Unused);
    accept_sec_context(
        *mut Handle, Handle, *const Buffer, Unused, *mut Handle, Unused, *mut Buffer, *mut u32,
        *mut u32, Unused
    );
    init_sec_context(
        Handle, *mut Handle, Handle, *const Oid, u32, u32, Unused, *const Buffer, Unused,
        *mut Buffer, *mut u32, Unused
    );
    inquire_context(Handle, Unused, *mut Handle, Unused, Unused, Unused, Unused, Unused);
    wrap(Handle, c_int, u32, *const Buffer, *mut c_int, *mut Buffer);
    unwrap(Handle, *const Buffer, *mut Buffer, *mut c_int, Unused);
    import_name(*const Buffer, *const Oid, *mut Handle);
    display_name(Handle, *mut Buffer, Unused);
    display_status(u32, c_int, Unused, *mut u32, *mut Buffer);
    release_buffer(*mut Buffer);
    release_name(*mut Handle);
    release_cred(*mut Handle);
    delete_sec_context(*mut Handle, Unused);
}

pub fn api() -> Result<&'static Api> {
    static API: OnceLock<Result<Api, libloading::Error>> = OnceLock::new();
    API.get_or_init(load).as_ref().map_err(|cause| {
        error!(
            Unsupported,
            "Kerberos needs MIT's library, from the package libgssapi-krb5-2 or krb5-libs: {cause}"
        )
    })
}
