//! The file with which a host signs in to NATS. No error may quote what it holds.

use anyhow::{Result, bail};

use crate::text::secret_lines;

/// Only tests may print them.
#[cfg_attr(test, derive(Debug, PartialEq))]
pub enum Credentials<'a> {
    Jwt(String),
    Seed(&'a str),
    Password(&'a str, &'a str),
    Token(&'a str),
}

impl<'a> Credentials<'a> {
    pub fn parse(text: &'a str) -> Result<Self> {
        const SEED_LENGTH: usize = 58;
        let lines: Vec<_> = secret_lines(text).collect();
        if text.contains("BEGIN NATS USER JWT") {
            return Ok(Self::Jwt(lines.join("\n") + "\n"));
        }
        let [line] = lines[..] else {
            bail!(
                "write one line with user:password, a token or an NKey seed, or use a .creds file"
            );
        };
        Ok(match line.split_once(':') {
            Some((user, password)) => Self::Password(user, password),
            None if line.starts_with("SU") && line.len() == SEED_LENGTH => Self::Seed(line),
            None => Self::Token(line),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_credentials_is_told_apart() {
        let parse = |text| Credentials::parse(text).unwrap();
        let seed = format!("SU{}", "A".repeat(56));
        assert_eq!(parse("# edge\r\nme:a:b \r\n\r\n"), Credentials::Password("me", "a:b"));
        assert_eq!(parse("SUPER\n"), Credentials::Token("SUPER"));
        assert_eq!(parse(&seed), Credentials::Seed(&seed));
        let jwt = "-----BEGIN NATS USER JWT-----\r\na.b.c";
        assert_eq!(parse(jwt), Credentials::Jwt(jwt.replace('\r', "") + "\n"));

        let error = Credentials::parse("me\nhunter2").unwrap_err().to_string();
        assert!(error.contains("write one line") && !error.contains("hunter2"));
    }
}
