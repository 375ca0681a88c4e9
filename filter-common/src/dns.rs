//! Turns a DNS query into a truncated answer, after which a resolver asks again over TCP (RFC 7766).

use crate::branchless::{at, opaque};

/// A header, the longest question and an OPT record fit.
pub const MOST_READ: usize = 288;
pub type Buffer = [u8; 512];

const HEADER: u32 = 12;
const LONGEST_NAME: u32 = 255;
/// An OPT record with no options (RFC 6891, 6.1.2).
const OPT: u32 = 11;

/// A truncated answer, which is never longer than its query.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Zeroable)]
pub struct Truncated {
    /// The header and the question.
    pub kept: u32,
    /// With the OPT record, if the query has one.
    pub length: u32,
}

impl Truncated {
    /// `query` has the start of a query of this length, with one question.
    pub fn plan(query: &Buffer, length: u32) -> Option<Self> {
        let mut end = HEADER;
        // Each label takes at least two bytes.
        for _ in 0..=LONGEST_NAME / 2 {
            let label = u32::from(*at(query, end as usize));
            end = opaque((end + 1 + label).into()) as u32;
            // A question has nothing before it that a pointer could lead to.
            if label > 63 || end > HEADER + LONGEST_NAME {
                return None;
            }
            if label == 0 {
                let kept = end + 4;
                let has_opt = query[11] != 0
                    && kept + OPT <= length
                    && [0, 1, 2].map(|it| *at(query, kept as usize + it)) == [0, 0, 41];
                let answer = Self { kept, length: if has_opt { kept + OPT } else { kept } };
                return (kept <= length).then_some(answer);
            }
        }
        None
    }

    /// Where the OPT record's payload size is, for which any value will do.
    pub fn spare(self) -> Option<u32> {
        (self.length > self.kept).then_some(self.kept + 3)
    }

    /// `message` must hold the part of the query that is kept, and then zeros.
    pub fn write(self, message: &mut Buffer) {
        const ANSWER: u8 = 0x80;
        const TRUNCATED: u8 = 0x02;
        const RECURSION_DESIRED: u8 = 0x01;
        let has_opt = u8::from(self.spare().is_some());
        (message[2], message[3]) = (message[2] & RECURSION_DESIRED | ANSWER | TRUNCATED, 0);
        message[8..12].copy_from_slice(&[0, 0, 0, has_opt]);
        message[opaque((self.kept + 2).into()) as usize % 512] = 41 * has_opt;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hash::mix;

    fn plan(body: &[u8], additional: u8) -> Option<Truncated> {
        let mut query = [0; 512];
        query[..12].copy_from_slice(&[1, 2, 1, 0, 0, 1, 0, 0, 0, 0, 0, additional]);
        query[12..][..body.len()].copy_from_slice(body);
        Truncated::plan(&query, 12 + body.len() as u32)
    }

    #[test]
    fn the_answer_keeps_the_question_and_a_bare_opt_record() {
        let with_cookie = b"\x01a\x00\x00\x01\x00\x01\x00\x00\x29\x04\xd0\0\0\0\0\x00\x02xy";
        assert_eq!(plan(with_cookie, 1), Some(Truncated { kept: 19, length: 30 }));
        assert_eq!(plan(&with_cookie[..17], 1), Some(Truncated { kept: 19, length: 19 }));
        assert_eq!(plan(&with_cookie[..6], 0), None);
        assert_eq!(plan(b"\xc0\x0c\x00\x01\x00\x01", 0), None);
    }

    #[test]
    fn a_name_may_have_255_bytes() {
        let name = |labels: usize, last: &[u8]| [&b"\x01a".repeat(labels), last, &[0; 5]].concat();
        assert_eq!(plan(&name(127, b""), 0).unwrap().kept, 271);
        assert_eq!(plan(&name(126, b"\x02ab"), 0), None);
    }

    #[test]
    fn no_answer_is_longer_than_its_query() {
        let mut planned = 0;
        for seed in 0..20_000 {
            let bytes =
                (0..mix(seed) % 60).map(|n| [0, 0, 1, 3, 41][mix(seed << 8 | n) as usize % 5]);
            let mut body = [0; 60];
            let length = body.iter_mut().zip(bytes).map(|(to, byte)| *to = byte).count();
            if let Some(answer) = plan(&body[..length], 1) {
                assert!(answer.length as usize <= 12 + length, "seed {seed}");
                planned += 1;
            }
        }
        assert!(planned > 5000, "{planned}");
    }
}
