//! Text that comes from users, and text that goes to their terminal.

use std::{
    borrow::Cow,
    fmt::{self, Write as _},
    io::Read,
    marker::PhantomData,
    str::FromStr,
    time::SystemTime,
};

use anyhow::{Result, ensure};
use serde::{
    Deserializer,
    de::{self, Visitor},
};
use sha2::{Digest, Sha256};

/// Reads text as editors save it: UTF-8, or whatever its byte order mark says.
pub fn read(source: impl Read, max_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(max_bytes + 1).read_to_end(&mut bytes)?;
    ensure_fits(bytes.len() as u64, max_bytes)?;
    Ok(decode(&bytes))
}

pub fn ensure_fits(bytes: u64, max_bytes: u64) -> Result<()> {
    ensure!(bytes <= max_bytes, "it is larger than {} MB", max_bytes / 1_000_000);
    Ok(())
}

pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Escapes whatever a terminal would act on rather than show.
pub fn printable(text: &str) -> Cow<'_, str> {
    let acts =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(acts) {
        return text.into();
    }
    let escape = |c: char| if acts(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect::<String>().into()
}

/// A user's text for an error message: quoted, safe to print, and short.
pub fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    match text.char_indices().nth(MAX_CHARS) {
        Some((cut, _)) => format!("`{}…`", printable(&text[..cut])),
        None => format!("`{}`", printable(text)),
    }
}

/// Deserialises a value from its spelling, or from a number as its digits. Parsing inside the
/// visitor lets an error keep the place of that very value.
pub fn spelling<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(
    from: D,
    expected: &'static str,
) -> Result<T, D::Error> {
    struct Spelling<T>(&'static str, PhantomData<T>);

    impl<T: FromStr<Err = String>> Visitor<'_> for Spelling<T> {
        type Value = T;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(self.0)
        }

        fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
            text.parse().map_err(E::custom)
        }

        fn visit_i64<E: de::Error>(self, number: i64) -> Result<T, E> {
            self.visit_str(&number.to_string())
        }

        fn visit_bool<E: de::Error>(self, value: bool) -> Result<T, E> {
            self.visit_str(&value.to_string())
        }
    }

    from.deserialize_any(Spelling(expected, PhantomData))
}

/// "1 rule", "2 rules".
pub fn counted(count: usize, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

/// "a, b, c".
pub fn joined(items: &[impl fmt::Display]) -> String {
    items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

/// RFC 3339, to the second.
pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

/// A rate or a large count in at most five characters: "0.7", "42", "1.23k", "456M".
pub fn abridged(number: f64) -> String {
    let scales = [(1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (scale, prefix) =
        scales.into_iter().find(|it| number >= it.0 * 0.9995).unwrap_or((1.0, ""));
    let scaled = number / scale;
    let digits = match prefix {
        "" => usize::from(scaled > 0.0 && scaled < 0.95),
        _ => usize::from(scaled < 99.95) + usize::from(scaled < 9.995),
    };
    format!("{scaled:.digits$}{prefix}")
}

/// A stable 64-bit digest.
pub fn digest(text: &str) -> u64 {
    u64::from_be_bytes(bytemuck::pod_read_unaligned(&Sha256::digest(text)[..8]))
}

/// Lines up rows under a heading. A column whose heading starts with `>` is aligned right.
pub fn table<const N: usize>(heading: [&str; N], rows: &[[String; N]]) -> String {
    let titles = heading.map(|title| Cow::from(title.trim_start_matches('>')));
    let cells = rows.iter().map(|row| row.each_ref().map(|cell| printable(cell)));
    let lines: Vec<_> = std::iter::once(titles).chain(cells).collect();
    let widths: [usize; N] = std::array::from_fn(|i| {
        lines.iter().map(|line| line[i].chars().count()).max().unwrap_or(0)
    });

    let mut out = String::new();
    for line in &lines {
        for ((cell, width), title) in line.iter().zip(widths).zip(heading) {
            let _ = if title.starts_with('>') {
                write!(out, "{cell:>width$}  ")
            } else {
                write!(out, "{cell:<width$}  ")
            };
        }
        out.truncate(out.trim_end_matches(' ').len());
        out.push('\n');
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_and_line_breaks_are_shown_not_run() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}é"), "a\\u{1b}[2J\\nb\\u{202e}é");
    }

    #[test]
    fn byte_order_marks_are_followed() {
        assert_eq!(read(&b"\xef\xbb\xbfa"[..], 9).unwrap(), "a");
        assert_eq!(read(&b"\xff\xfea\0"[..], 9).unwrap(), "a");
    }

    #[test]
    fn numbers_are_abridged_to_three_digits() {
        let all = [0.0, 0.67, 42.4, 999.4, 999.6, 1234.0, 99_960.0, 4.56e8].map(abridged);
        assert_eq!(all, ["0", "0.7", "42", "999", "1.00k", "1.23k", "100k", "456M"]);
    }

    #[test]
    fn endless_input_is_refused() {
        let error = read(std::io::repeat(b'1'), 2_000_000).unwrap_err();
        assert_eq!(error.to_string(), "it is larger than 2 MB");
    }
}
