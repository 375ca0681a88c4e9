//! What each kind of receiver is sent.
//!
//! An alert names what strangers chose, such as the server names in TLS hellos. Those are
//! [quoted](crate::text::quoted), and each format covers what its chat program acts on even so.

use serde_json::{Value, json};

use super::Alert;
use crate::{host, policy::AlertFormat, text::printable};

/// Discord refuses over 2,000 units of UTF-16, and a character takes two at most.
const DISCORD_CHARACTERS: usize = 999;
const DISCORD_SUPPRESS_EMBEDS: u32 = 1 << 2;

impl Alert {
    /// For programs.
    pub(super) fn plain(&self) -> Value {
        let host = host::name();
        let mut fields = self.fields.clone();
        let text = printable(&format!("floodwall on {host}: {}", self.text)).into_owned();
        fields.extend(
            [("text", text), ("event", self.event.to_owned()), ("host", host)]
                .map(|(key, it)| (key.to_owned(), it.into())),
        );
        fields.into()
    }

    pub(super) fn body(&self, format: AlertFormat) -> Value {
        let mut body = self.plain();
        // Empty quotes could pair up with the next name's, and leave that name outside. A plain
        // `@channel` or `@everyone` pings, which a zero-width space prevents.
        let text = body["text"]
            .as_str()
            .unwrap_or_default()
            .replace("``", "(none)")
            .replace('@', "@\u{200b}");
        match format {
            AlertFormat::Slack => {
                // With these three a name could make a link, or ping a whole channel.
                body["text"] =
                    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").into();
                body
            }
            AlertFormat::Discord => json!({
                "content": cut(&text, DISCORD_CHARACTERS),
                "allowed_mentions": { "parse": [] },
                "flags": DISCORD_SUPPRESS_EMBEDS,
            }),
            // It refuses a key that it does not know, and has no escape for `<users/all>`.
            AlertFormat::GoogleChat => json!({ "text": text.replace('<', "<\u{200b}") }),
            // A text run, unlike a text block, is not read as Markdown.
            AlertFormat::Teams => json!({
                "type": "message",
                "attachments": [{
                    "contentType": "application/vnd.microsoft.card.adaptive",
                    "contentUrl": null,
                    "content": {
                        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
                        "type": "AdaptiveCard",
                        "version": "1.2",
                        "body": [{ "type": "RichTextBlock", "inlines": [{ "type": "TextRun", "text": text }] }],
                    },
                }],
            }),
        }
    }
}

/// Never within quotes, or the rest of a name would be read as markup.
fn cut(text: &str, characters: usize) -> String {
    let Some((end, _)) = text.char_indices().nth(characters) else { return text.to_owned() };
    let kept = &text[..end];
    let is_open = kept.matches('`').count() % 2 == 1;
    format!("{}…", kept.rsplit_once('`').filter(|_| is_open).map_or(kept, |it| it.0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::quoted;

    fn alert(text: String) -> Alert {
        let fields = json!({ "incident": "1" }).as_object().unwrap().clone();
        Alert { event: "attack-started", text, fields }
    }

    #[test]
    fn a_name_stays_text_in_every_format() {
        let alert = alert(quoted("<!channel> <users/all> @everyone `[a](b) \"\x1b"));
        let text =
            |format, path| alert.body(format).pointer(path).unwrap().as_str().unwrap().to_owned();
        for text in [
            text(AlertFormat::Slack, "/text"),
            text(AlertFormat::Discord, "/content"),
            text(AlertFormat::GoogleChat, "/text"),
            text(AlertFormat::Teams, "/attachments/0/content/body/0/inlines/0/text"),
        ] {
            assert!(!text.contains("@everyone") && !text.contains('\x1b'), "{text}");
            assert_eq!(text.matches('`').count(), 2, "{text}");
        }
        assert!(!text(AlertFormat::Slack, "/text").contains('<'));
        assert!(!text(AlertFormat::GoogleChat, "/text").contains("<users"));
        assert_eq!(alert.body(AlertFormat::GoogleChat).as_object().unwrap().len(), 1);
        assert_eq!(alert.body(AlertFormat::Slack)["incident"], "1");
    }

    #[test]
    fn discord_gets_no_more_than_it_takes_and_no_open_quotes() {
        let body = alert(vec![quoted(&"𝕏".repeat(70)); 60].join(" ")).body(AlertFormat::Discord);
        let text = body["content"].as_str().unwrap();
        assert!(text.encode_utf16().count() <= 2000 && text.matches('`').count().is_multiple_of(2));
    }
}
