//! `block list` and `allow list`. Each page is a job of its own, so changes go on in between.

use std::sync::Arc;

use anyhow::Result;

use super::{lists::Lists, policies::Active, worker::Worker, writer::Writer};
use crate::{
    control::{Entries, ShownEntry, server::Reply},
    lists::{Entry, List, Tag},
    range::AddressRange,
    store::Cursor,
    text::timestamp,
};

const PAGE: usize = 2048;

/// Merges the policy's entries with the database's.
struct Listing {
    list: List,
    active: Arc<Active>,
    /// The index of the policy's next entry.
    next: usize,
    stored: Cursor,
}

impl Listing {
    fn new(lists: &Lists, list: List, tag: Option<Tag>) -> Result<Self> {
        // The policy's entries have no tag.
        let next = if tag.is_some() { usize::MAX } else { 0 };
        let stored = Cursor::new(lists.database.get()?, list, tag)?;
        Ok(Self { list, active: lists.active(), next, stored })
    }

    fn take(&mut self, lists: &Lists, most: usize) -> Result<Vec<ShownEntry>> {
        let (store, mut page) = (lists.database.get()?, Vec::new());
        while page.len() < most {
            let own = self.active.policy.list(self.list).get(self.next).copied();
            if let Some(own) = own.filter(|&own| self.stored.peek().is_none_or(|it| own <= it)) {
                self.next += 1;
                page.push(from_policy(own));
            } else {
                let Some(entry) = self.stored.next(store)? else { break };
                page.push(shown(entry));
            }
        }
        Ok(page)
    }
}

pub fn whole(Writer { lists, .. }: &Writer, list: List) -> Result<Entries> {
    Ok(Entries { entries: Listing::new(lists, list, None)?.take(lists, usize::MAX)? })
}

/// Reads a page only when the client has taken the one before. It ends if the client goes away.
pub async fn stream(writer: Worker<Writer>, list: List, tag: Option<Tag>, mut reply: Reply) {
    let sent = async {
        let mut listing = writer.run(move |it| Listing::new(&it.lists, list, tag)).wait().await??;
        loop {
            let mut job = writer.run(|it| (listing.take(&it.lists, PAGE), listing));
            let page;
            (page, listing) = job.wait().await?;
            let page = page?;
            reply.send_page(Ok(&page)).await?;
            if page.is_empty() {
                return Ok(());
            }
        }
    };
    if let Err(error) = sent.await {
        let _ = reply.send_page::<()>(Err(error)).await;
    }
}

pub fn from_policy(address: AddressRange) -> ShownEntry {
    ShownEntry { address, expires_at: None, tag: None, comment: None, origin: None }
}

pub fn shown(Entry { listed, tag, comment, origin }: Entry) -> ShownEntry {
    let expires_at = listed.expires_at.map(timestamp);
    ShownEntry { address: listed.range, expires_at, tag: Some(tag), comment, origin }
}
