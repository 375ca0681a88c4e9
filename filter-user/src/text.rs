//! Text that comes from users, and text that goes to their terminal.

use std::{
    borrow::Cow,
    cmp::Reverse,
    fmt::{self, Write as _},
    io::{self, Read, Write},
    marker::PhantomData,
    str::FromStr,
    time::SystemTime,
};

use anyhow::{Result, ensure};
use serde::{
    Deserializer, Serialize,
    de::{self, Visitor},
};
use sha2::{Digest, Sha256};
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

/// Reads text as editors save it: UTF-8, or whatever its byte order mark says.
pub fn read(source: impl Read, max_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    source.take(max_bytes + 1).read_to_end(&mut bytes)?;
    ensure_fits(bytes.len() as u64, max_bytes)?;
    Ok(decode_owned(bytes))
}

/// As [`decode`], but UTF-8 is not copied.
pub(crate) fn decode_owned(bytes: Vec<u8>) -> String {
    match String::from_utf8(bytes) {
        Ok(mut text) => {
            text.drain(..text.len() - text.strip_prefix('\u{feff}').unwrap_or(&text).len());
            text
        }
        Err(error) => decode(error.as_bytes()),
    }
}

pub fn ensure_fits(bytes: u64, max_bytes: u64) -> Result<()> {
    ensure!(bytes <= max_bytes, "it is larger than {} MB", max_bytes / 1_000_000);
    Ok(())
}

pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into_owned()
}

/// Whether a terminal would act on it rather than show it: controls, line breaks, and the marks
/// that change the direction of text.
fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape_unprintable(text: &str, escape: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let shown = |c: char| if is_unprintable(c) { escape(c) } else { c.to_string() };
    text.chars().map(shown).collect::<String>().into()
}

/// Escapes whatever a terminal would act on rather than show.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape_unprintable(text, |c| c.escape_default().to_string())
}

/// Writes JSON that is safe to print, and that a parser reads as the same value.
pub(crate) fn write_json(out: impl Write, value: &impl Serialize) -> io::Result<()> {
    struct Printable;

    impl serde_json::ser::Formatter for Printable {
        fn write_string_fragment<W: Write + ?Sized>(
            &mut self,
            out: &mut W,
            text: &str,
        ) -> io::Result<()> {
            let escaped = escape_unprintable(text, |c| format!("\\u{:04x}", u32::from(c)));
            out.write_all(escaped.as_bytes())
        }
    }

    Ok(value.serialize(&mut serde_json::Serializer::with_formatter(out, Printable))?)
}

/// A TOML document that is safe to print, and that has the same meaning.
pub(crate) fn printable_toml(document: &str) -> Result<String> {
    let root = DeTable::parse(document)?.into_inner();
    let (mut strings, mut pending) = (Vec::new(), vec![Spanned::new(0..0, DeValue::Table(root))]);
    while let Some(value) = pending.pop() {
        let place = value.span();
        match value.into_inner() {
            DeValue::String(text) => strings.push(Spanned::new(place, text)),
            DeValue::Array(items) => pending.extend(items),
            DeValue::Table(table) => {
                for (key, value) in table {
                    strings.push(key);
                    pending.push(value);
                }
            }
            _ => {}
        }
    }
    strings.retain(|it| it.get_ref().contains(is_unprintable));
    strings.sort_by_key(|it| Reverse(it.span().start));

    // A string in single quotes has no escapes, so each is written anew. JSON's form is TOML too.
    let mut document = document.to_owned();
    for string in strings {
        let mut escaped = Vec::new();
        write_json(&mut escaped, string.get_ref())?;
        document.replace_range(string.span(), str::from_utf8(&escaped)?);
    }
    Ok(document)
}

/// Cuts each URL down to its scheme and host, since its login, path or query may be a secret.
pub(crate) fn without_url_secrets(text: &str) -> String {
    let (mut shown, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once("://") {
        let ends_url = |c: char| c.is_whitespace() || matches!(c, '"' | '`');
        let (url, following) = after.split_at(after.find(ends_url).unwrap_or(after.len()));
        let authority = url.split(['/', '?', '#']).next().unwrap_or_default();
        let host = match authority.rsplit_once('@') {
            Some((_, host)) => host,
            // A password with a slash in it would pass for the host.
            None if url.contains('@') => "",
            None => authority,
        };
        shown.extend([before, "://", host, if host == url { "" } else { "/…" }]);
        rest = following;
    }
    shown + rest
}

/// Someone else's text for a message: quoted, safe to print, short, and without a URL's secrets.
/// It cannot end its own quotes, so a chat program shows it as code and reads no markup in it.
pub fn quoted(text: &str) -> String {
    const MAX_CHARS: usize = 80;
    // Far enough past the cut for any login to end, and no further, since a line may be huge.
    let text = without_url_secrets(&text[..text.floor_char_boundary(50 * MAX_CHARS)]);
    let cut = text.char_indices().nth(MAX_CHARS).map_or(text.len(), |(at, _)| at);
    let more = if cut < text.len() { "…" } else { "" };
    format!("`{}{more}`", printable(&text[..cut]).replace('`', "\\x60"))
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

        fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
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

/// The lines of a file with a key or a password, without blank ones and comments.
pub(crate) fn secret_lines(text: &str) -> impl Iterator<Item = &str> {
    text.split(['\r', '\n']).map(str::trim).filter(|it| !it.is_empty() && !it.starts_with('#'))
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
    fn quoted_text_cannot_end_its_quotes() {
        assert_eq!(quoted("a` [b](c) `"), "`a\\x60 [b](c) \\x60`");
    }

    #[test]
    fn a_url_keeps_only_its_host() {
        for (text, shown) in [
            ("https://example.com", "https://example.com"),
            ("see \"https://example.com/T1/secret\", or", "see \"https://example.com/…\", or"),
            ("http://[::1]:80?key=secret a://b#secret", "http://[::1]:80/… a://b/…"),
            ("nats://user:secret@host:4222", "nats://host:4222/…"),
            ("nats://user:secret/1@host", "nats:///…"),
        ] {
            assert_eq!(without_url_secrets(text), shown);
        }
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
