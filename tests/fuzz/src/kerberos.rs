//! Keytabs, `auth_to_local` rules, tokens and DIGEST-MD5. An input's first line names which.

use basalt_hdfs::delegation;
use basalt_rpc::security::{BlockRight, Protection, block_identifier};
use basalt_sasl::auth_to_local::Rules;
use basalt_sasl::digest::Challenge;
use basalt_sasl::{Principal, keytab};

use crate::handshakes::{nonce_of, response};
use crate::secure::{self, AUTHENTICATOR};
use crate::split_line;

pub fn run(input: &[u8]) -> bool {
    let (kind, rest) = split_line(input);
    let text = String::from_utf8_lossy(rest);
    match kind {
        b"keytab" => keytab::principals(rest).is_ok(),
        b"rules" => {
            let (name, rules) = text.split_once('\n').unwrap_or_default();
            let parsed = Rules::parse(rules).ok().zip(Principal::parse(name).ok());
            parsed.is_some_and(|(rules, principal)| rules.map(&principal, "R").is_ok())
        }
        b"delegation" => delegation::from_text(&text).is_ok() | delegation::id_in(rest).is_some(),
        b"block" => AUTHENTICATOR.block_password(rest).is_ok(),
        b"digest" => {
            let challenge = Challenge::new("default", Protection::Authentication);
            let text = text.replace("NONCE", &nonce_of(&challenge.encode()));
            let read = challenge.read(text.as_bytes());
            read.inspect(|it| drop((it.identifier(), it.verify(b"password")))).is_ok()
        }
        _ => false,
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let rules = b"a/b@R\nRULE:[2:$1@$0](.*@\\QR\\E)s/(.)@.*/$1x/g/L DEFAULT";
    let block =
        block_identifier(&AUTHENTICATOR.grant_block(BlockRight::Read, 1), BlockRight::Read, 1);
    let seeds: [(&str, &[u8]); 6] = [
        ("keytab", &secure::keytab()),
        ("rules", rules),
        ("delegation", b"\0\x05alice\x04yarn\0\x8a\x01\x02\x03\x04\x05\x06\x07\x01\0"),
        ("delegation", b"AWEBYgAA"),
        ("block", &block),
        ("digest", &response("NONCE", b"name", b"password", "auth-conf", "3des")),
    ];
    seeds.map(|(kind, bytes)| [kind.as_bytes(), b"\n", bytes].concat()).into()
}
