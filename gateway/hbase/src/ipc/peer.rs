//! What a client says of itself when it connects, and what follows from that for its calls.

use super::exception::{Exception, Outcome, class};
use super::snappy;
use super::wire::ConnectionHeader;

const CODEC: &str = "org.apache.hadoop.hbase.codec.KeyValueCodec";

#[derive(Clone, Copy)]
pub struct Peer {
    /// The major and minor version. As in HBase, a client that names none counts as the oldest.
    release: (u32, u32),
    has_codec: bool,
    /// The cell blocks that it sends are compressed with Snappy.
    pub compresses: bool,
}

impl Peer {
    /// Refuses a client whose calls could not be read.
    pub fn new(greeting: &ConnectionHeader) -> Outcome<Self> {
        let (codec, compressor) = (greeting.codec_class(), greeting.compressor_class());
        if !["", CODEC].contains(&codec) {
            let message = format_args!("Basalt does not support the codec {codec}");
            return Err(Exception::new(class::BAD_CODEC, message));
        }
        if !["", snappy::CLASS].contains(&compressor) {
            let message = format_args!(
                "Basalt does not support the compressor {compressor}: use SnappyCodec, or none"
            );
            return Err(Exception::new(class::BAD_COMPRESSOR, message));
        }
        if greeting.cipher.is_some() {
            let message = "Basalt does not support hbase.rpc.crypto.encryption.aes.enabled: turn it off, or use TLS";
            return Err(Exception::new(class::FATAL, message));
        }
        let version = greeting.version_info.as_ref().map_or("", |info| &info.version);
        let mut numbers = version.split(['.', '-']).map(|number| number.parse().unwrap_or(0));
        Ok(Self {
            release: (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)),
            has_codec: !codec.is_empty(),
            compresses: !compressor.is_empty(),
        })
    }

    /// Whether the reply to `method` has its cells in a block, and not in its message.
    pub fn reads_cell_block(self, method: &str) -> bool {
        // A block is streamed after its length, which compression would make known too late. Clients
        // take cells in the message whatever they asked for.
        self.has_codec && !self.compresses && (method != "Get" || self.release >= (1, 3))
    }

    /// Replaces an exception that the client lacks with one that has the same effect on it.
    pub fn adapt(self, exception: Exception) -> Exception {
        match exception.class == class::SCANNER_RESET && self.release < (1, 4) {
            true => Exception { class: class::UNKNOWN_SCANNER, ..exception },
            false => exception,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ipc::wire::connection_header::VersionInfo;

    #[test]
    fn a_release_is_sent_only_what_it_knows() {
        for (version, has_block, reset) in [
            (None, false, class::UNKNOWN_SCANNER),
            (Some("1.2.0-cdh5.16.2"), false, class::UNKNOWN_SCANNER),
            (Some("1.3.6"), true, class::UNKNOWN_SCANNER),
            (Some("1.4-SNAPSHOT"), true, class::SCANNER_RESET),
            (Some("3.0.0-beta-1"), true, class::SCANNER_RESET),
        ] {
            let greeting = ConnectionHeader {
                codec_class: Some(CODEC.into()),
                version_info: version.map(|version| VersionInfo { version: version.into() }),
                ..ConnectionHeader::default()
            };
            let peer = Peer::new(&greeting).unwrap();
            assert_eq!(peer.reads_cell_block("Get"), has_block, "{version:?}");
            assert!(peer.reads_cell_block("Scan"));
            assert_eq!(peer.adapt(Exception::new(class::SCANNER_RESET, "")).class, reset);
        }
    }
}
