//! The subnet administrator that comes with the built-in manager (chapter 15).

mod inform;
mod multicast;
mod path;
mod query;
mod records;
mod service;
#[cfg(test)]
mod tests;

use verbsim_wire::mad::general::{CLASS_PORT_INFO, ClassPortInfo, INFORM_INFO};
use verbsim_wire::mad::sa::{self, attribute, capability, status};
use verbsim_wire::mad::{Class, Mad, Method, Status, rmpp};

use self::inform::Subscriptions;
use self::multicast::Groups;
use self::query::{Query, Table};
use self::service::Services;
use crate::Fabric;
use crate::mad::{Address, AgentId, Delivery, Mailbox, Outgoing, Registration};
use crate::topology::PortId;

/// 4.096 µs times two to this power: about a second.
const RESPONSE_TIME: u8 = 18;
/// The bit of the second capability mask for joining as a send-only full member.
const SEND_ONLY_FULL_MEMBERS: u32 = 1 << 12;
/// The bit of the second capability mask that says that PortInfo's own second mask is reported.
const PORT_CAPABILITIES2: u32 = 1 << 10;

pub(crate) struct Administrator {
    port: PortId,
    mailbox: Mailbox,
    agent: AgentId,
    offers_mask_match: bool,
    groups: Groups,
    services: Services,
    subscriptions: Subscriptions,
}

impl Fabric {
    pub(crate) fn start_administrator(&mut self) {
        let Some(port) = self.manager_port() else { return };
        let mailbox = self.open_mailbox();
        // Every method, so that those we lack get their status rather than silence.
        let wanted = Registration::new(Some(port), Class::SUBNET_ADMIN, sa::VERSION, &[]);
        let Ok(agent) = self.register(mailbox, Registration { methods: u128::MAX, ..wanted })
        else {
            return;
        };
        self.administrator = Some(Box::new(Administrator {
            port,
            mailbox,
            agent,
            offers_mask_match: true,
            groups: Groups::new(),
            services: Services::default(),
            subscriptions: Subscriptions::default(),
        }));
    }

    /// Makes the administrator like an old one, which compares capability masks only for equality.
    pub fn withhold_mask_match(&mut self) {
        if let Some(administrator) = &mut self.administrator {
            administrator.offers_mask_match = false;
        }
    }

    pub(crate) fn run_administrator(&mut self) {
        let Some(mut administrator) = self.administrator.take() else { return };
        while let Some(request) = self.receive(administrator.mailbox) {
            // The rest are the ends of our own reports.
            if !request.timed_out && !request.mad.is_response() {
                administrator.serve(self, request);
            }
        }
        while let Some(notice) = self.next_notice() {
            administrator.report(self, &notice);
        }
        self.administrator = Some(administrator);
    }
}

impl Administrator {
    fn serve(&mut self, fabric: &mut Fabric, Delivery { peer, mut mad, .. }: Delivery) {
        if matches!(mad.method(), Method::SEND | Method::TRAP | Method::REPORT) {
            return;
        }
        mad.resize(Mad::SIZE);
        let outcome = self.answer(fabric, &mad, peer);
        let is_table = mad.method() == Method::GET_TABLE;
        rmpp::Header::default().encode(mad.bytes_mut());
        mad.set_sa_stride(outcome.as_ref().map_or(0, Table::stride));
        let response = match outcome {
            Ok(table) if is_table => mad.into_response(Status::OK).with_rmpp_data(table.bytes()),
            Ok(table) => {
                mad.data_mut().fill(0);
                mad.into_response(Status::OK).with_data(table.bytes())
            }
            Err(status) => mad.into_response(status),
        };
        // A response that cannot be sent is as one lost on the way: the requester tries again.
        fabric.send(self.agent, Outgoing::new(self.port, peer, response), fabric.now).ok();
    }

    fn answer(&mut self, fabric: &mut Fabric, mad: &Mad, peer: Address) -> Result<Table, Status> {
        let query = Query::new(mad);
        self.services.expire(fabric.now);
        match (mad.method(), mad.attribute()) {
            (Method::GET, CLASS_PORT_INFO) => Ok(Table::of(&self.class_port_info().to_bytes())),
            (Method::GET_TABLE, _) => self.find(fabric, &query),
            (Method::GET, _) => match self.find(fabric, &query)? {
                table if table.is_empty() => Err(status::NO_RECORDS),
                table => Ok(table),
            },
            (Method::SET, INFORM_INFO) => self.subscriptions.set(fabric, &query, peer),
            (Method::SET, attribute::MEMBER) => self.join(fabric, &query),
            (Method::DELETE, attribute::MEMBER) => self.leave(fabric, &query),
            (Method::SET, attribute::SERVICE) => self.services.set(fabric, &query),
            (Method::DELETE, attribute::SERVICE) => self.services.delete(&query),
            (Method::SET | Method::DELETE, _) => Err(Status::UNSUPPORTED_ATTRIBUTE),
            _ => Err(Status::UNSUPPORTED_METHOD),
        }
    }

    fn find(&self, fabric: &Fabric, query: &Query) -> Result<Table, Status> {
        match query.attribute {
            attribute::PATH => path::find(fabric, &self.groups, query),
            attribute::MEMBER => self.groups.find(query),
            attribute::SERVICE => self.services.find(query, fabric.now),
            attribute::INFORM_INFO => self.subscriptions.find(query),
            attribute::PORT_INFO => records::ports(fabric, query, self.offers_mask_match),
            _ => records::find(fabric, query),
        }
    }

    fn class_port_info(&self) -> ClassPortInfo {
        let mask_match = if self.offers_mask_match { capability::MASK_MATCH } else { 0 };
        ClassPortInfo {
            base_version: 1,
            class_version: sa::VERSION,
            capabilities: capability::UD_MULTICAST | mask_match,
            capabilities2: SEND_ONLY_FULL_MEMBERS | PORT_CAPABILITIES2,
            response_time: RESPONSE_TIME,
            ..ClassPortInfo::default()
        }
    }
}
