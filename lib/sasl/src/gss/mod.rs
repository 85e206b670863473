//! Kerberos, through MIT's library. Making a context blocks: it reads files, and a client may ask
//! the KDC.
#![allow(unsafe_code, reason = "the library is written in C")]

mod ffi;
mod layer;

use std::ffi::{CString, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::time::Duration;

use basalt_proto::{Result, bail, error};

use self::ffi::{Api, Buffer, Handle, Oid, OidSet, Store, api};
use crate::Principal;

const COMPLETE: u32 = 0;
const CONTINUE_NEEDED: u32 = 1;
const TO_INITIATE: c_int = 1;
const TO_ACCEPT: c_int = 2;
const MAJOR_CODE: c_int = 1;
const MINOR_CODE: c_int = 2;
/// Mutual authentication, the detection of replays and of reordering, privacy and integrity.
const CLIENT_FLAGS: u32 = 2 | 4 | 8 | 16 | 32;
const MUTUAL_FLAG: u32 = 2;
const ANONYMOUS_FLAG: u32 = 64;

/// The keys of a keytab, which the library reads again for each ticket.
pub struct Acceptor(Owned);

/// A ticket that has been verified, and not seen before.
pub struct Accepted {
    pub context: Context,
    pub client: Principal,
    /// The principal whose key opened the ticket.
    pub service: Principal,
    /// Proves the server to the client. It is empty if the client did not ask for that.
    pub reply: Vec<u8>,
    pub lifetime: Duration,
}

/// The keys that a client and a server share.
pub struct Context(Owned);

/// A context that waits for the server's reply.
pub struct Initiator {
    context: Context,
    target: Owned,
}

/// Whom a client asks a ticket for.
pub enum Target {
    /// `krb5.conf` says how the host's name is made canonical, and which realm it is in.
    Host {
        service: &'static str,
        host: String,
    },
    Principal(String),
}

/// A handle that is released when it is dropped.
struct Owned {
    api: &'static Api,
    handle: Handle,
    kind: Kind,
}

enum Kind {
    Name,
    Credential,
    Context,
}

// SAFETY: no handle is tied to a thread.
unsafe impl Send for Owned {}
// SAFETY: the library locks a credential while it uses it.
unsafe impl Sync for Acceptor {}

impl Owned {
    fn new(kind: Kind) -> Result<Self> {
        Ok(Self { api: api()?, handle: null_mut(), kind })
    }

    fn principal(&self) -> Result<Principal> {
        let Self { api, handle, .. } = *self;
        // SAFETY: the handle is a name, or null, which the library refuses.
        let (_, name) =
            api.call(|minor, out| unsafe { (api.display_name)(minor, handle, out, null_mut()) })?;
        Principal::parse(str::from_utf8(&name).unwrap_or_default())
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let Self { api, handle, kind } = self;
        if !handle.is_null() {
            // SAFETY: the handle is of that kind, and nothing uses it afterwards.
            unsafe {
                match kind {
                    Kind::Name => (api.release_name)(&mut 0, handle),
                    Kind::Credential => (api.release_cred)(&mut 0, handle),
                    Kind::Context => (api.delete_sec_context)(&mut 0, handle, null_mut()),
                }
            };
        }
    }
}

impl Api {
    /// Gives `function` a minor status and a buffer to fill. Returns whether the work is complete,
    /// and the buffer's contents. A message that is repeated or out of order counts as a failure.
    fn call(&self, function: impl FnOnce(&mut u32, &mut Buffer) -> u32) -> Result<(bool, Vec<u8>)> {
        let (mut minor, mut output) = (0, Buffer::EMPTY);
        let major = function(&mut minor, &mut output);
        let output = self.take(output);
        match major {
            COMPLETE | CONTINUE_NEEDED => Ok((major == COMPLETE, output)),
            _ => bail!(PermissionDenied, "Kerberos: {}", self.describe(major, minor)),
        }
    }

    /// Copies and frees a buffer that the library has filled.
    fn take(&self, mut buffer: Buffer) -> Vec<u8> {
        if buffer.value.is_null() {
            return Vec::new();
        }
        // SAFETY: the library allocated that many bytes there, and they are freed only once.
        unsafe {
            let bytes = std::slice::from_raw_parts(buffer.value, buffer.length).to_vec();
            (self.release_buffer)(&mut 0, &mut buffer);
            bytes
        }
    }

    /// The minor status says more, if the mechanism has set one.
    fn describe(&self, major: u32, minor: u32) -> String {
        let text = |status, kind| {
            let mut text = Buffer::EMPTY;
            // SAFETY: each pointer is to a local of the right type.
            unsafe { (self.display_status)(&mut 0, status, kind, null_mut(), &mut 0, &mut text) };
            String::from_utf8_lossy(&self.take(text)).replace(char::is_control, " ")
        };
        match text(minor, MINOR_CODE) {
            vague if minor == 0 || ["", "Success", "Unknown error"].contains(&&*vague) => {
                text(major, MAJOR_CODE)
            }
            detail => detail,
        }
    }
}

fn acquire(mechanisms: &[Oid], usage: c_int, store: *const Store) -> Result<Owned> {
    let mut credential = Owned::new(Kind::Credential)?;
    let (api, none) = (credential.api, null_mut());
    let mechanisms = OidSet { count: mechanisms.len(), elements: mechanisms.as_ptr() };
    // SAFETY: the set and the store outlive the call, and the handle is ours to fill.
    api.call(|minor, _| unsafe {
        let handle = &mut credential.handle;
        (api.acquire_cred_from)(minor, none, 0, &mechanisms, usage, store, handle, none, none)
    })?;
    Ok(credential)
}

impl Acceptor {
    pub fn new(keytab: &Path) -> Result<Self> {
        let name = CString::new([b"FILE:", keytab.as_os_str().as_bytes()].concat())
            .map_err(|_| error!(InvalidArgument, "the path has a NUL"))?;
        let store = Store { count: 1, elements: &[c"keytab".as_ptr(), name.as_ptr()] };
        acquire(&[Oid::KERBEROS, Oid::SPNEGO], TO_ACCEPT, &store).map(Self)
    }

    /// Takes a client's first token, bare or within SPNEGO.
    pub fn accept(&self, token: &[u8]) -> Result<Accepted> {
        let (Owned { api, handle: keys, .. }, none) = (&self.0, null_mut());
        let (mut context, mut client) = (Owned::new(Kind::Context)?, Owned::new(Kind::Name)?);
        let (mut service, mut flags, mut seconds) = (Owned::new(Kind::Name)?, 0, 0);
        // SAFETY: the token outlives the call, and each handle is ours to fill.
        let (is_complete, reply) = api.call(|minor, out| unsafe {
            let (context, client, token) =
                (&mut context.handle, &mut client.handle, &Buffer::input(token));
            (api.accept_sec_context)(
                minor,
                context,
                *keys,
                token,
                none,
                client,
                none,
                out,
                &mut flags,
                &mut seconds,
                none,
            )
        })?;
        if !is_complete {
            bail!(PermissionDenied, "Kerberos: the client's first token holds no ticket");
        }
        // SAFETY: the context is established, and the handle is ours to fill.
        api.call(|minor, _| unsafe {
            let service = &mut service.handle;
            (api.inquire_context)(
                minor,
                context.handle,
                none,
                service,
                none,
                none,
                none,
                none,
                none,
            )
        })?;
        let (client, service) = (client.principal()?, service.principal()?);
        if flags & ANONYMOUS_FLAG != 0 || client.components[0] == "WELLKNOWN" {
            bail!(PermissionDenied, "Kerberos: an anonymous ticket names no user");
        }
        let lifetime = Duration::from_secs(seconds.into());
        Ok(Accepted { context: Context(context), client, service, reply, lifetime })
    }
}

/// The principal whose ticket this process has, and how much longer that lasts.
pub fn own_ticket() -> Result<(Principal, Duration)> {
    let credential = acquire(&[Oid::KERBEROS], TO_INITIATE, null())?;
    let (api, mut name, mut seconds) = (credential.api, Owned::new(Kind::Name)?, 0);
    // SAFETY: the credential is live, and the handle is ours to fill.
    api.call(|minor, _| unsafe {
        let (name, none) = (&mut name.handle, null_mut());
        (api.inquire_cred)(minor, credential.handle, name, &mut seconds, none, none)
    })?;
    Ok((name.principal()?, Duration::from_secs(seconds.into())))
}

impl Initiator {
    /// Gets a ticket for `target`, and returns the token that carries it.
    pub fn start(target: &Target) -> Result<(Self, Vec<u8>)> {
        let (text, kind) = match target {
            Target::Host { service, host } => (format!("{service}@{host}"), &Oid::HOST_BASED_NAME),
            Target::Principal(name) => (name.clone(), &Oid::PRINCIPAL_NAME),
        };
        let mut target = Owned::new(Kind::Name)?;
        let api = target.api;
        // SAFETY: the text outlives the call, and the handle is ours to fill.
        api.call(|minor, _| unsafe {
            (api.import_name)(minor, &Buffer::input(text.as_bytes()), kind, &mut target.handle)
        })?;
        let mut initiator = Self { context: Context(Owned::new(Kind::Context)?), target };
        let (_, token) = initiator.step(&[])?;
        Ok((initiator, token))
    }

    /// Checks that the server has the key of the target.
    pub fn finish(mut self, reply: &[u8]) -> Result<Context> {
        match self.step(reply)? {
            (true, _) => Ok(self.context),
            _ => bail!(PermissionDenied, "Kerberos: the server has not proved who it is"),
        }
    }

    fn step(&mut self, input: &[u8]) -> Result<(bool, Vec<u8>)> {
        let (api, target, none, mut flags) = (self.target.api, self.target.handle, null_mut(), 0);
        // SAFETY: the input outlives the call, and the context is null or from the step before.
        let (is_complete, output) = api.call(|minor, out| unsafe {
            let (context, input) = (&mut self.context.0.handle, &Buffer::input(input));
            (api.init_sec_context)(
                minor,
                none,
                context,
                target,
                &Oid::KERBEROS,
                CLIENT_FLAGS,
                0,
                none,
                input,
                none,
                out,
                &mut flags,
                none,
            )
        })?;
        Ok((is_complete && flags & MUTUAL_FLAG != 0, output))
    }
}

impl Context {
    /// Signs a message, and encrypts it too if `seals`.
    pub fn wrap(&mut self, message: &[u8], seals: bool) -> Result<Vec<u8>> {
        let (Owned { api, handle, .. }, mut is_sealed) = (&self.0, 0);
        // SAFETY: the context is established and not shared, and the message outlives the call.
        let (_, token) = api.call(|minor, out| unsafe {
            (api.wrap)(
                minor,
                *handle,
                seals.into(),
                0,
                &Buffer::input(message),
                &mut is_sealed,
                out,
            )
        })?;
        if seals && is_sealed == 0 {
            bail!(PermissionDenied, "Kerberos: the ticket does not allow encryption");
        }
        Ok(token)
    }

    pub fn unwrap(&mut self, token: &[u8], must_be_sealed: bool) -> Result<Vec<u8>> {
        let (Owned { api, handle, .. }, mut is_sealed) = (&self.0, 0);
        // SAFETY: the context is established and not shared, and the token outlives the call.
        let (_, message) = api.call(|minor, out| unsafe {
            (api.unwrap)(minor, *handle, &Buffer::input(token), out, &mut is_sealed, null_mut())
        })?;
        if must_be_sealed && is_sealed == 0 {
            bail!(PermissionDenied, "a message came unencrypted, after privacy was agreed");
        }
        Ok(message)
    }
}
