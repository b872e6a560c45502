//! Text in the fixed fields of management datagrams.

/// The text in a field that ends at its first NUL, if it has one.
pub fn field(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
}
