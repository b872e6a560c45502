//! A learning switch's table of stations. `P` names a port.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Mac;

/// A full table learns no more, and frames for the stations that it lacks are flooded.
const MAX_STATIONS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Egress<P> {
    Port(P),
    Flood,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Switch<P> {
    stations: BTreeMap<Mac, P>,
}

impl<P> Default for Switch<P> {
    fn default() -> Self {
        Self { stations: BTreeMap::new() }
    }
}

impl<P: Copy + Eq> Switch<P> {
    /// Whether a frame from `source` that enters by `port` would change the table.
    pub fn is_news(&self, source: Mac, port: P) -> bool {
        match self.stations.get(&source) {
            Some(&known) => known != port,
            None => !source.is_multicast() && self.stations.len() < MAX_STATIONS,
        }
    }

    /// Returns whether the table changed.
    pub fn learn(&mut self, source: Mac, port: P) -> bool {
        let is_news = self.is_news(source, port);
        if is_news {
            self.stations.insert(source, port);
        }
        is_news
    }

    pub fn forget(&mut self, port: P) {
        self.stations.retain(|_, known| *known != port);
    }

    pub fn egress(&self, destination: Mac) -> Egress<P> {
        self.stations.get(&destination).map_or(Egress::Flood, |&port| Egress::Port(port))
    }
}
