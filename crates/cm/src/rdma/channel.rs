//! Event channels: their queues, and the bytes in their sockets that make them readable.

use std::collections::{BTreeSet, VecDeque};

use verbsim_ipc::cm::{ChannelId, Event};

use super::Manager;
use crate::{Action, Error, Host};

/// One byte for each event wakes edge-triggered waiters each time. This many fit in any socket.
const MAX_SIGNALS: usize = 64;

/// Whose event it is.
#[derive(Clone, Copy, Debug)]
pub(super) struct Subject {
    /// For a request, the listener.
    pub id: usize,
    pub membership: Option<usize>,
    pub is_request: bool,
}

#[derive(Debug, Default)]
pub(super) struct Channel {
    pub ids: BTreeSet<usize>,
    events: VecDeque<(Subject, Event)>,
    /// The bytes in the socket.
    signals: usize,
}

impl Channel {
    /// Removes events that nobody will read here.
    pub fn withdraw(&mut self, pick: impl Fn(&Subject) -> bool) -> Vec<(Subject, Event)> {
        let picked: Vec<_> = self.events.iter().filter(|(it, _)| pick(it)).cloned().collect();
        if !picked.is_empty() {
            self.events.retain(|(it, _)| !pick(it));
        }
        picked
    }
}

impl Manager {
    pub fn open(&mut self, channel: ChannelId) {
        self.channels.entry(channel).or_default();
    }

    /// Destroys the channel's ids, which tells their peers.
    pub fn close(&mut self, host: &mut dyn Host, channel: ChannelId) {
        let Some(open) = self.channels.get_mut(&channel) else { return };
        open.events.clear();
        for at in open.ids.clone() {
            self.destroy(host, at);
        }
        self.channels.remove(&channel);
    }

    /// How many bytes the socket holds for events that are gone. The caller must have them read.
    pub fn take_spent_signals(&mut self, channel: ChannelId) -> u16 {
        let Some(channel) = self.channels.get_mut(&channel) else { return 0 };
        let spent = channel.signals.saturating_sub(channel.events.len());
        channel.signals -= spent;
        spent as u16
    }

    pub(super) fn channel(&mut self, channel: ChannelId) -> &mut Channel {
        self.channels.get_mut(&channel).expect("a channel outlives its ids")
    }

    pub(super) fn enqueue(&mut self, subject: Subject, event: Event) {
        let name = self.ids[subject.id].channel;
        let channel = self.channel(name);
        channel.events.push_back((subject, event));
        if channel.signals < channel.events.len().min(MAX_SIGNALS) {
            channel.signals += 1;
            self.actions.push(Action::Signal(name));
        }
    }

    pub(super) fn next_event(&mut self, channel: ChannelId) -> Result<Event, Error> {
        let (subject, event) = self.channel(channel).events.pop_front().ok_or(Error::NoEvent)?;
        let id = &mut self.ids[subject.id];
        id.events_read = id.events_read.wrapping_add(1);
        if subject.is_request {
            id.backlog += 1;
            self.ids[event.id.0 as usize].unannounced = false;
        }
        if let Some(membership) = subject.membership {
            self.memberships[membership].events_read += 1;
        }
        Ok(event)
    }

    /// Unread events move with the id, and so do the ids of a listener's unread requests.
    pub(super) fn migrate(&mut self, at: usize, to: ChannelId) -> u32 {
        let events = self.channel(self.ids[at].channel).withdraw(|subject| subject.id == at);
        let requests = events.iter().filter(|(subject, _)| subject.is_request);
        for moved in requests.map(|(_, event)| event.id.0 as usize).chain([at]) {
            let from = std::mem::replace(&mut self.ids[moved].channel, to);
            self.channel(from).ids.remove(&moved);
            self.channel(to).ids.insert(moved);
        }
        for (subject, event) in events {
            self.enqueue(subject, event);
        }
        self.ids[at].events_read
    }
}
