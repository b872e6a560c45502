//! Turns a saved file into lines, whatever the editor, shell or terminal did to it.

use std::borrow::Cow;

use super::Cause;

const SIGNATURES: [(&[u8], &str); 7] = [
    (b"\x1f\x8b", "a gzip archive"),
    (b"PK\x03\x04", "a zip archive"),
    (b"\xfd7zXZ", "an xz archive"),
    (b"\x28\xb5\x2f\xfd", "a zstd archive"),
    (b"BZh", "a bzip2 archive"),
    (b"%PDF", "a PDF document"),
    (b"{\\rtf", "an RTF document"),
];

/// Decodes UTF-8, UTF-16 and UTF-32. Bytes that are not UTF-8 are taken for Latin-1.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Cause> {
    if let Some((_, kind)) = SIGNATURES.iter().find(|(magic, _)| bytes.starts_with(magic)) {
        return Err(Cause::NotText(kind));
    }
    Ok(match bytes {
        [0xff, 0xfe, 0, 0, ..] => utf32(bytes, u32::from_le_bytes).into(),
        [0, 0, 0xfe, 0xff, ..] => utf32(bytes, u32::from_be_bytes).into(),
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes).into(),
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes).into(),
        _ => str::from_utf8(bytes).map_or_else(|_| latin1_where_needed(bytes).into(), Cow::from),
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let units = bytes.as_chunks().0.iter().map(|pair| unit(*pair));
    char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> String {
    let chars = bytes.as_chunks().0.iter().map(|quad| char::from_u32(unit(*quad)));
    chars.map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)).collect()
}

fn latin1_where_needed(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|&byte| char::from(byte)));
    }
    text
}

/// Splits at LF, with any CRs before it, or at CR in a file that has no other line ends.
pub fn lines(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(if text.trim_end().contains('\n') { '\n' } else { '\r' })
}

/// Drops terminal escapes, control characters and invisible marks, and straightens the punctuation and
/// spaces that a word processor or a web page puts in.
pub fn clean(line: &str) -> Cow<'_, str> {
    let line = line.trim();
    if line.bytes().all(|byte| byte == b'\t' || (b' '..=b'~').contains(&byte)) {
        return line.into();
    }
    // A terminal shows only what follows the last carriage return.
    let mut chars = line.rsplit('\r').next().unwrap_or(line).chars();
    let mut text = String::with_capacity(line.len());
    while let Some(c) = chars.next() {
        match c {
            '\x1b' => match chars.next() {
                Some('[') => _ = chars.find(|c| ('@'..='~').contains(c)),
                Some(']') => _ = chars.find(|c| matches!(c, '\x07' | '\\')),
                Some('(') => _ = chars.next(),
                _ => {}
            },
            '\t' => text.push(c),
            '\u{201c}' | '\u{201d}' => text.push('"'),
            '\u{2018}' | '\u{2019}' => text.push('\''),
            '\u{2013}' | '\u{2014}' if text.ends_with(' ') => text.push('-'),
            '\u{feff}' | '\u{200b}' => {}
            _ if c.is_control() => {}
            _ if c.is_whitespace() => text.push(' '),
            _ => text.push(c),
        }
    }
    text.trim().to_owned().into()
}
