//! Requests, their retries and timeouts, and the delivery of what arrives.

use std::time::{Duration, Instant};

use verbsim_ipc::adapter::Link;
use verbsim_wire::mad::{Class, Mad, Method, Status};

use super::registry::Agent;
use super::{Address, AgentId, Arrival, Delivery, MAX_MESSAGE, Outgoing, Timer, directed};
use crate::Fabric;
use crate::topology::PortId;

/// The most requests, of all agents, that may wait for responses.
const MAX_REQUESTS: usize = 1 << 18;
/// Longer timeouts are cut to this, so that a deadline always fits the clock.
const MAX_TIMEOUT: Duration = Duration::from_secs(1 << 23);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    #[error("the agent is not registered on that port")]
    UnknownAgent,
    #[error("a MAD of {0} bytes is too long")]
    TooLong(usize),
    #[error("a request with transaction id {0:#x} is already waiting for its response")]
    Duplicate(u64),
    #[error("the directed route does not start at this port")]
    BadRoute,
    #[error("too many transactions are in progress")]
    Busy,
}

/// A transaction id and a class.
pub(crate) type Key = (u64, u8);

pub(super) struct Request {
    agent: Agent,
    outgoing: Outgoing,
    due: Instant,
}

fn key(mad: &Mad) -> Key {
    (mad.tid(), mad.class().0)
}

impl Fabric {
    /// Sends a MAD, or an RMPP message from an agent that registered for RMPP. Never blocks.
    pub fn send(
        &mut self,
        agent: AgentId,
        mut outgoing: Outgoing,
        now: Instant,
    ) -> Result<(), SendError> {
        self.now = now;
        let is_here = |it: &Agent| it.registration.port.is_none_or(|port| port == outgoing.port);
        let agent = self.mad.registry.get(agent).filter(is_here).ok_or(SendError::UnknownAgent)?;
        let mad = &mut outgoing.mad;
        let is_message = agent.registration.rmpp && mad.is_rmpp();
        if mad.bytes().len() > if is_message { MAX_MESSAGE } else { Mad::SIZE } {
            return Err(SendError::TooLong(mad.bytes().len()));
        }
        let length = mad.bytes().len().max(mad.class().data_offset());
        mad.resize(if is_message { length } else { Mad::SIZE });
        let is_switch = self.is_switch(outgoing.port.node);
        if mad.class() == Class::SUBNET_DIRECTED
            && (self.link != Link::Ib || !directed::can_start(mad, outgoing.port.port, is_switch))
        {
            return Err(SendError::BadRoute);
        }
        if self.mad.requests.len() + self.mad.senders.len() >= MAX_REQUESTS {
            return Err(SendError::Busy);
        }
        if !outgoing.timeout.is_zero() && !mad.is_response() {
            agent.id.stamp(mad);
            // A program that runs RMPP itself sends every segment under one id.
            let is_segment = mad.is_rmpp() && !is_message;
            if !is_segment && self.mad.requests.contains_key(&key(mad)) {
                return Err(SendError::Duplicate(mad.tid()));
            }
            self.finish_request(key(mad));
            self.await_response(agent, outgoing.clone());
        }
        self.dispatch(agent, outgoing);
        Ok(())
    }

    fn await_response(&mut self, agent: Agent, outgoing: Outgoing) {
        let (key, due) = (key(&outgoing.mad), self.now + outgoing.timeout.min(MAX_TIMEOUT));
        self.mad.timers.insert((due, Timer::Response(key)));
        self.mad.requests.insert(key, Request { agent, outgoing, due });
    }

    fn dispatch(&mut self, agent: Agent, outgoing: Outgoing) {
        if agent.registration.rmpp && outgoing.mad.is_rmpp() {
            self.start_transfer(agent.id, outgoing);
        } else {
            self.transmit(outgoing.port, outgoing.to, outgoing.mad);
        }
    }

    fn finish_request(&mut self, key: Key) -> Option<Request> {
        let request = self.mad.requests.remove(&key)?;
        self.mad.timers.remove(&(request.due, Timer::Response(key)));
        Some(request)
    }

    pub(super) fn cancel_requests(&mut self, agent: AgentId) {
        for (key, request) in self.mad.requests.extract_if(|_, it| it.agent.id == agent) {
            self.mad.timers.remove(&(request.due, Timer::Response(key)));
        }
    }

    pub(crate) fn run_timers(&mut self) {
        while self.mad.next_timer().is_some_and(|due| due <= self.now) {
            match self.mad.timers.pop_first().map(|(_, timer)| timer) {
                Some(Timer::Response(key)) => self.retry(key),
                Some(Timer::Acknowledgement(key)) => self.resend_window(key),
                Some(Timer::Reassembly(key)) => self.abandon_reassembly(key),
                Some(Timer::Trap(port, number)) => self.send_trap(port, number),
                Some(Timer::Sweep) => self.sweep(),
                None => {}
            }
        }
    }

    fn retry(&mut self, key: Key) {
        let Some(Request { agent, mut outgoing, .. }) = self.mad.requests.remove(&key) else {
            return;
        };
        if let Some(retries) = outgoing.retries.checked_sub(1) {
            outgoing.retries = retries;
            self.await_response(agent, outgoing.clone());
            self.dispatch(agent, outgoing);
        } else {
            self.post(agent, outgoing.port, outgoing.to, outgoing.mad, true);
        }
    }

    /// Hands a MAD that reached QP 0 or QP 1 to whoever wants it.
    pub(super) fn deliver(&mut self, arrival: Arrival) {
        let port = self.end_port(arrival.entry);
        if arrival.mad.base_version() != 1 {
            return;
        }
        if self.firmware_takes(&arrival) {
            return self.queue_request(arrival);
        }
        let Some(arrival) = self.offer_to_transfer(port, arrival) else { return };
        let Some(agent) = self.mad.registry.find(port, &arrival.mad) else {
            if matches!(arrival.mad.method(), Method::GET | Method::SET)
                && !arrival.mad.is_response()
            {
                self.respond(arrival, Status::UNSUPPORTED_ATTRIBUTE);
            }
            return;
        };
        if agent.mailbox.is_none() {
            return self.queue_request(arrival);
        }
        let Arrival { from, mad, .. } = arrival;
        let is_segment = mad.is_rmpp() && !agent.registration.rmpp;
        let mad = if mad.is_rmpp() && agent.registration.rmpp {
            let Some(message) = self.reassemble(agent.id, port, from, mad) else { return };
            message
        } else {
            mad
        };
        if !mad.is_response() || self.finish_request(key(&mad)).is_some() || is_segment {
            self.post(agent, port, from, mad, false);
        }
    }

    fn post(&mut self, agent: Agent, port: PortId, peer: Address, mad: Mad, timed_out: bool) {
        if let Some(mailbox) = agent.mailbox {
            let delivery = Delivery { agent: agent.id, port, peer, mad, timed_out };
            self.mad.mailboxes[mailbox.0].push_back(delivery);
        }
    }

    /// Sends a request back, with whatever attribute it now holds, as its response.
    pub(crate) fn respond(&mut self, Arrival { entry, from, mad }: Arrival, status: Status) {
        let mut mad = mad.into_response(status);
        if mad.class() == Class::SUBNET_DIRECTED {
            directed::turn_back(&mut mad);
        }
        self.transmit(self.end_port(entry), from, mad);
    }

    /// Answers a request that an agent received.
    pub(crate) fn respond_to(&mut self, request: Delivery, status: Status) {
        self.respond(Arrival { entry: request.port, from: request.peer, mad: request.mad }, status);
    }
}
