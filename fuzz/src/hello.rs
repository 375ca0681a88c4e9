//! The reader of TLS hellos, which is the kernel's own code, beside a parser that has all the bytes.

use bytemuck::Zeroable;
use filter_common::hello::{Finding, Reader};

/// The first four bytes give the sizes of the segments.
pub fn read(input: &[u8]) {
    let Some((sizes, data)) = input.split_first_chunk::<4>() else { return };
    let whole = find(data, std::iter::once(data.len()));
    let in_pieces = find(data, sizes.iter().cycle().map(|&size| usize::from(size) + 1));
    assert_eq!(whole, in_pieces, "the finding depends on where the segments end");
    if let Some(name) = plainly(data) {
        let finding = if name.is_empty() { Finding::NAMELESS } else { Finding::NAMED };
        assert_eq!(whole, (finding, name.to_vec()));
    }
    if let [0x16, _, _, high, low, rest @ ..] = data
        && rest.len() >= usize::from(u16::from_be_bytes([*high, *low]))
    {
        assert_ne!(
            whole.0,
            Finding::WAITING,
            "the server has a whole record, and nothing is decided"
        );
    }
}

fn find(data: &[u8], mut sizes: impl Iterator<Item = usize>) -> (Finding, Vec<u8>) {
    let (mut reader, mut buffer, mut end) = (Reader::zeroed(), [0; 512], 0);
    let mut finding = Finding::WAITING;
    while finding == Finding::WAITING && end < data.len() {
        let start = end;
        end = data.len().min(start + sizes.next().unwrap());
        finding = Finding::MORE;
        while finding == Finding::MORE {
            finding = reader.step(end as u32, &mut buffer, |at, to| {
                // This panics if it reads outside the segment.
                to.copy_from_slice(&data[start..end][at as usize - start..][..to.len()]);
                true
            });
        }
    }
    (finding, buffer[..reader.name_length() as usize].to_vec())
}

/// The name of a sound hello that is whole in its first record, which is empty if it has none.
fn plainly(mut data: &[u8]) -> Option<&[u8]> {
    let data = &mut data;
    (data.split_off(..3)?[0] == 0x16).then_some(())?;
    let record = &mut sized(data, 2)?;
    (record.split_off(..1)? == [1]).then_some(())?;
    let hello = &mut sized(record, 3)?;
    hello.split_off(..34)?;
    for width in [1, 2, 1] {
        sized(hello, width)?;
    }
    let extensions = &mut if hello.is_empty() { &[][..] } else { sized(hello, 2)? };
    hello.is_empty().then_some(())?;
    while !extensions.is_empty() {
        let (kind, body) = (extensions.split_off(..2)?, &mut sized(extensions, 2)?);
        if kind == [0, 0] {
            let names = &mut sized(body, 2)?;
            (names.split_off(..1)? == [0]).then_some(())?;
            return sized(names, 2).filter(|name| (1..=255).contains(&name.len()));
        }
    }
    Some(&[])
}

fn sized<'a>(data: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length =
        data.split_off(..width)?.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
    data.split_off(..length)
}
