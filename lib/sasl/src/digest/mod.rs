//! The server's side of DIGEST-MD5 (RFC 2831), by which a client proves that it holds a token.

mod layer;

use std::collections::HashMap;

use basalt_proto::text::Hex;
use basalt_proto::{Error, Result, bail, error};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use md5::{Digest, Md5};

use self::layer::{Cipher, Layer};
use crate::{Protection, Session};

/// The RFC's limit.
const RESPONSE_BYTES: usize = 4096;

/// The first step. Its nonce is good for one response, so no response can be replayed.
pub struct Challenge {
    realm: &'static str,
    nonce: String,
    least: Protection,
}

/// A client's response, which is not yet verified.
pub struct Response {
    fields: HashMap<String, String>,
    protection: Protection,
    cipher: Option<Cipher>,
}

fn qop(protection: Protection) -> &'static str {
    ["auth", "auth-int", "auth-conf"][protection as usize]
}

impl Challenge {
    pub fn new(realm: &'static str, least: Protection) -> Self {
        Self { realm, nonce: STANDARD.encode(rand::random::<[u8; 30]>()), least }
    }

    pub fn encode(&self) -> Vec<u8> {
        let Self { realm, nonce, least } = self;
        let levels = Vec::from_iter(least.and_stronger().map(qop)).join(",");
        let rest = r#"charset=utf-8,cipher="3des,rc4",algorithm=md5-sess"#;
        format!(r#"realm="{realm}",nonce="{nonce}",qop="{levels}",{rest}"#).into()
    }

    pub fn read(self, response: &[u8]) -> Result<Response> {
        let text = str::from_utf8(response).ok().filter(|text| text.len() <= RESPONSE_BYTES);
        let fields = text.and_then(directives).ok_or_else(malformed)?;
        let field = |name| fields.get(name).map(String::as_str);
        if field("nonce") != Some(&self.nonce) || field("nc") != Some("00000001") {
            bail!(PermissionDenied, "the DIGEST-MD5 response is a replay of another connection's");
        }
        if field("authzid").is_some_and(|other| Some(other) != field("username")) {
            bail!(PermissionDenied, "the holder of a token may not act as another user");
        }
        let chosen = field("qop").unwrap_or("auth");
        let chosen = Protection::ALL.into_iter().find(|level| qop(*level) == chosen);
        let protection = self.least.admit(chosen.ok_or_else(malformed)?)?;
        let cipher = match (protection, field("cipher")) {
            (Protection::Privacy, Some("3des")) => Some(Cipher::TripleDes),
            (Protection::Privacy, Some("rc4")) => Some(Cipher::Rc4),
            (Protection::Privacy, _) => bail!(PermissionDenied, "the cipher must be 3des or rc4"),
            _ => None,
        };
        Ok(Response { fields, protection, cipher })
    }
}

impl Response {
    pub fn username(&self) -> &str {
        self.field("username")
    }

    /// The token's identifier, which Hadoop sends as the user name.
    pub fn identifier(&self) -> Result<Vec<u8>> {
        STANDARD.decode(self.username()).map_err(|_| malformed())
    }

    /// Checks the response against a token's password. Returns the server's proof with the session.
    pub fn verify(&self, password: &[u8]) -> Result<(Vec<u8>, Session)> {
        self.verify_text(&STANDARD.encode(password))
    }

    fn verify_text(&self, password: &str) -> Result<(Vec<u8>, Session)> {
        let [nonce, cnonce] = ["nonce", "cnonce"].map(|name| self.field(name));
        let secret = Md5::digest([self.username(), self.field("realm"), password].join(":"));
        let authzid = self.fields.get("authzid").map_or(String::new(), |name| format!(":{name}"));
        let rest = format!(":{nonce}:{cnonce}{authzid}");
        let key: [u8; 16] = Md5::new().chain_update(secret).chain_update(rest).finalize().into();
        let has_layer = self.protection > Protection::Authentication;
        let proof = |method| {
            let body = if has_layer { format!(":{:032}", 0) } else { String::new() };
            let request = Md5::digest(format!("{method}:{}{body}", self.field("digest-uri")));
            let (key, request, qop) = (Hex(&key), Hex(&request), qop(self.protection));
            Hex(&Md5::digest(format!("{key}:{nonce}:00000001:{cnonce}:{qop}:{request}")))
                .to_string()
        };
        // The comparison need not take constant time, since each nonce allows one guess.
        if self.field("response") != proof("AUTHENTICATE") {
            bail!(PermissionDenied, "the token's password is wrong");
        }
        let layer = has_layer.then(|| Box::new(Layer::of_server(key, self.cipher)) as _);
        let session = Session { protection: self.protection, layer };
        Ok((format!("rspauth={}", proof("")).into(), session))
    }

    fn field(&self, name: &str) -> &str {
        self.fields.get(name).map_or("", String::as_str)
    }
}

/// Parses `name=value,name="value"`. A name may come only once.
fn directives(mut text: &str) -> Option<HashMap<String, String>> {
    let mut all = HashMap::new();
    loop {
        text = text.trim_start_matches(|it: char| it == ',' || it.is_ascii_whitespace());
        if text.is_empty() {
            return Some(all);
        }
        let (name, rest) = text.split_once('=')?;
        let (value, rest) = match rest.trim_start().strip_prefix('"') {
            Some(quoted) => unquote(quoted)?,
            None => {
                let (value, rest) = rest.split_once(',').unwrap_or((rest, ""));
                (value.trim().to_owned(), rest)
            }
        };
        if all.insert(name.trim().to_ascii_lowercase(), value).is_some() {
            return None;
        }
        text = rest;
    }
}

/// Reads up to the closing quote, and also returns what follows it.
fn unquote(text: &str) -> Option<(String, &str)> {
    let (mut characters, mut value) = (text.chars(), String::new());
    loop {
        value.push(match characters.next()? {
            '"' => return Some((value, characters.as_str())),
            '\\' => characters.next()?,
            plain => plain,
        });
    }
}

fn malformed() -> Error {
    error!(PermissionDenied, "the DIGEST-MD5 response is malformed")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The values are those of the example in the RFC.
    const RESPONSE: &str = r#"charset=utf-8,username="chris",realm="elwood.innosoft.com",
        nonce="OA6MG9tEQGm2hh",nc=00000001,cnonce="OA6MHXh6VqTrRk",
        digest-uri="imap/elwood.innosoft.com",response=d388dad90d4bbd760a152321f2143af7,qop=auth"#;

    fn answer(response: &str, least: Protection, password: &str) -> Result<Vec<u8>> {
        let challenge = Challenge { realm: "", nonce: "OA6MG9tEQGm2hh".into(), least };
        Ok(challenge.read(response.as_bytes())?.verify_text(password)?.0)
    }

    #[test]
    fn the_right_password_gets_the_servers_proof() {
        let proof = answer(RESPONSE, Protection::Authentication, "secret").unwrap();
        assert_eq!(proof, b"rspauth=ea40f60335c427b5527b84dbabcdfffd");
    }

    #[test]
    fn a_faulty_response_is_refused() {
        let weak = answer(RESPONSE, Protection::Integrity, "secret").unwrap_err();
        assert!(weak.to_string().contains("is integrity, and the client chose authentication"));
        for (response, password, cause) in [
            (RESPONSE.to_owned(), "guess", "password is wrong"),
            (RESPONSE.replace("OA6MG9", "other"), "secret", "replay"),
            (RESPONSE.replace("qop=auth", "qop=auth-int"), "secret", "password is wrong"),
            (RESPONSE.replace("qop=auth", "qop=auth-conf,cipher=des"), "secret", "3des or rc4"),
            (format!("{RESPONSE},authzid=admin"), "secret", "another user"),
            (format!("{RESPONSE},qop=auth"), "secret", "malformed"),
            (format!("{RESPONSE},open=\""), "secret", "malformed"),
        ] {
            let refusal = answer(&response, Protection::Authentication, password).unwrap_err();
            assert!(refusal.to_string().contains(cause), "{response}: {refusal}");
        }
    }
}
