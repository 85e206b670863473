//! DIGEST-MD5's security layer. A token is the message, any padding, and 10 bytes of HMAC, all
//! encrypted under privacy, and then a version and a sequence number.

use basalt_proto::{Result, bail, error};
use cbc::cipher::inout::InOutBuf;
use cbc::cipher::{BlockModeDecrypt, BlockModeEncrypt, KeyInit, KeyIvInit, StreamCipher};
use des::TdesEde2;
use hmac::{Hmac, Mac};
use md5::{Digest, Md5};
use rc4::Rc4;

use crate::SecurityLayer;

const MAC_BYTES: usize = 10;
const VERSION: [u8; 2] = [0, 1];
const TRAILER_BYTES: usize = 6;
const DES_BLOCK_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cipher {
    TripleDes,
    Rc4,
}

pub struct Layer {
    outgoing: Direction<cbc::Encryptor<TdesEde2>>,
    incoming: Direction<cbc::Decryptor<TdesEde2>>,
}

struct Direction<Des> {
    mac: Hmac<Md5>,
    sequence: u32,
    cipher: Option<Running<Des>>,
}

/// A cipher's state runs on from one message to the next.
enum Running<Des> {
    TripleDes(Des),
    Rc4(Box<Rc4>),
}

impl Layer {
    pub fn of_server(key: [u8; 16], cipher: Option<Cipher>) -> Self {
        Self {
            outgoing: Direction::new(key, "server-to-client", cipher),
            incoming: Direction::new(key, "client-to-server", cipher),
        }
    }
}

impl<Des: KeyIvInit> Direction<Des> {
    fn new(session_key: [u8; 16], way: &str, cipher: Option<Cipher>) -> Self {
        let derive = |label| Md5::new().chain_update(session_key).chain_update(label).finalize();
        let signing = derive(format!("Digest session key to {way} signing key magic constant"));
        let sealing = derive(format!("Digest H(A1) to {way} sealing key magic constant"));
        let start = |cipher| match cipher {
            Cipher::Rc4 => Rc4::new_from_slice(&sealing).map(|rc4| Running::Rc4(Box::new(rc4))),
            Cipher::TripleDes => Des::new_from_slices(&des_keys(sealing.into()), &sealing[8..])
                .map(Running::TripleDes),
        };
        Self {
            mac: Hmac::new_from_slice(&signing).expect("HMAC takes a key of any length"),
            sequence: 0,
            cipher: cipher.map(|cipher| start(cipher).expect("the keys have the right lengths")),
        }
    }

    /// Takes the next sequence number. Returns the trailer, and the HMAC that is ready for the
    /// message.
    fn next(&mut self) -> Result<(Vec<u8>, Hmac<Md5>)> {
        let number = self.sequence.to_be_bytes();
        let used_up = || error!(Unavailable, "the connection has used up its sequence numbers");
        self.sequence = self.sequence.checked_add(1).ok_or_else(used_up)?;
        Ok(([&VERSION[..], &number].concat(), self.mac.clone().chain_update(number)))
    }
}

/// Spreads the first 112 bits over 16 bytes. DES ignores the lowest bit of each.
fn des_keys(bits: [u8; 16]) -> [u8; 16] {
    let bits = u128::from_be_bytes(bits);
    std::array::from_fn(|index| (bits >> (120 - 7 * index)) as u8 & 0xfe)
}

impl SecurityLayer for Layer {
    fn wrap(&mut self, message: &[u8]) -> Result<Vec<u8>> {
        let (trailer, mac) = self.outgoing.next()?;
        let mac = mac.chain_update(message).finalize().into_bytes();
        let mut token =
            Vec::with_capacity(message.len() + DES_BLOCK_BYTES + MAC_BYTES + TRAILER_BYTES);
        token.extend_from_slice(message);
        if let Some(Running::TripleDes(_)) = self.outgoing.cipher {
            let padding = DES_BLOCK_BYTES - (message.len() + MAC_BYTES) % DES_BLOCK_BYTES;
            token.resize(message.len() + padding, padding as u8);
        }
        token.extend_from_slice(&mac[..MAC_BYTES]);
        match &mut self.outgoing.cipher {
            Some(Running::TripleDes(des)) => {
                des.encrypt_blocks_inout(InOutBuf::from(&mut token[..]).into_chunks().0)
            }
            Some(Running::Rc4(rc4)) => rc4.apply_keystream(&mut token),
            None => {}
        }
        token.extend(trailer);
        Ok(token)
    }

    fn unwrap(&mut self, mut token: Vec<u8>) -> Result<Vec<u8>> {
        let (trailer, mac) = self.incoming.next()?;
        if token.len() < MAC_BYTES + TRAILER_BYTES || !token.ends_with(&trailer) {
            bail!(PermissionDenied, "a wrapped message is cut short, or out of order");
        }
        token.truncate(token.len() - TRAILER_BYTES);
        let mac_at = token.len() - MAC_BYTES;
        let padding = match &mut self.incoming.cipher {
            Some(Running::TripleDes(des)) => {
                des.decrypt_blocks_inout(InOutBuf::from(&mut token[..]).into_chunks().0);
                token[..mac_at].last().map_or(0, |&count| usize::from(count).min(mac_at))
            }
            Some(Running::Rc4(rc4)) => {
                rc4.apply_keystream(&mut token);
                0
            }
            None => 0,
        };
        // Wrong padding fails as a wrong HMAC does, so that it tells the sender nothing.
        let length = mac_at - padding;
        if mac.chain_update(&token[..length]).verify_truncated_left(&token[mac_at..]).is_err() {
            bail!(PermissionDenied, "a wrapped message was changed on its way");
        }
        token.truncate(length);
        Ok(token)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CIPHERS: [Option<Cipher>; 3] = [None, Some(Cipher::TripleDes), Some(Cipher::Rc4)];

    /// A client's layer and its server's.
    fn pair(cipher: Option<Cipher>) -> [Layer; 2] {
        let outgoing = Direction::new([7; 16], "client-to-server", cipher);
        let incoming = Direction::new([7; 16], "server-to-client", cipher);
        [Layer { outgoing, incoming }, Layer::of_server([7; 16], cipher)]
    }

    #[test]
    fn messages_of_any_length_come_back_and_only_privacy_hides_them() {
        for cipher in CIPHERS {
            let [mut client, mut server] = pair(cipher);
            for length in 8..40 {
                let message = vec![b'm'; length];
                let token = client.wrap(&message).unwrap();
                assert_eq!(token.starts_with(&message), cipher.is_none());
                assert_eq!(server.unwrap(token).unwrap(), message);
                assert_eq!(client.unwrap(server.wrap(&message).unwrap()).unwrap(), message);
            }
        }
    }

    #[test]
    fn a_changed_cut_repeated_or_reflected_message_is_refused() {
        for cipher in CIPHERS {
            let token = pair(cipher)[0].wrap(b"a message").unwrap();
            for at in 0..token.len() {
                let mut changed = token.clone();
                changed[at] ^= 1;
                assert!(pair(cipher)[1].unwrap(changed).is_err(), "{cipher:?} {at}");
                assert!(pair(cipher)[1].unwrap(token[at + 1..].to_vec()).is_err());
            }
            let [mut client, mut server] = pair(cipher);
            server.unwrap(token.clone()).unwrap();
            assert!(server.unwrap(token.clone()).is_err() && client.unwrap(token).is_err());
        }
    }
}
