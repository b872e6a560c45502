//! Requests that come just before their listener.
//!
//! Some servers close their listener after one connection, tell the client over it to connect
//! again, and listen anew. On hardware they win that race, because the client first makes a queue
//! pair, which takes milliseconds. Here the client is faster and may share the server's processor.

use std::time::{Duration, Instant};

use verbsim_ipc::cm::State;
use verbsim_wire::mad::Mad;
use verbsim_wire::mad::cm::Message;

use super::Manager;
use crate::{Host, Peer};

const GRACE: Duration = Duration::from_millis(500);
const MOST_HELD: usize = 1024;

#[derive(Debug)]
pub(super) struct EarlyRequest {
    pub until: Instant,
    service_id: u64,
    from: Peer,
    mad: Mad,
}

impl Manager {
    /// Holds a REQ for a service that has no listener but still has a connection that it accepted.
    pub(super) fn hold_early_request(&mut self, host: &dyn Host, from: Peer, mad: &Mad) -> bool {
        let Some(Message::Req(req)) = Message::decode(mad) else { return false };
        let service_id = req.service_id;
        let hold = self.early.len() < MOST_HELD
            && self.listeners(service_id).next().is_none()
            && self.ids.iter().any(|(_, id)| {
                let accepted = id.state == State::Connect && id.bound_to.is_none();
                accepted && id.service_id(id.source) == service_id
            });
        if hold {
            let (until, mad) = (host.now() + GRACE, mad.clone());
            self.early.push(EarlyRequest { until, service_id, from, mad });
        }
        hold
    }

    /// Passes on those whose listener has come, or whose time is up.
    pub(super) fn release_early_requests(&mut self, host: &dyn Host) {
        for request in std::mem::take(&mut self.early) {
            if request.until <= host.now() || self.listeners(request.service_id).next().is_some() {
                self.dispatch(host, request.from, &request.mad);
            } else {
                self.early.push(request);
            }
        }
    }
}
