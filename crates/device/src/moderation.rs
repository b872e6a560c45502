//! Holding a completion event back until enough completions, or enough time, have gathered.

use std::time::{Duration, Instant};

use crate::engine::Core;
use crate::{Cq, Engine, Error, Id, Result};

#[derive(Default)]
pub(crate) struct Moderation {
    count: u16,
    period: Duration,
    /// The completions that the held event stands for.
    gathered: u16,
}

impl Core {
    /// Whether the event that a completion has earned is to wait.
    pub fn holds_event(&mut self, id: Id<Cq>) -> bool {
        let moderation = &mut self.cqs[id].moderation;
        if moderation.count <= 1 && moderation.gathered == 0 {
            return false;
        }
        moderation.gathered += 1;
        if moderation.gathered >= moderation.count {
            moderation.gathered = 0;
            self.held_events.retain(|&(cq, _)| cq != id);
            return false;
        }
        if moderation.gathered == 1 {
            self.held_events.push((id, Instant::now() + moderation.period));
            self.helper.rouse();
        }
        true
    }

    /// Raises the events whose period is over. Gives the time at which the next one's is.
    #[inline]
    pub fn release_events(&mut self) -> Option<Instant> {
        loop {
            let held = self.held_events.iter().enumerate();
            let (index, &(id, due)) = held.min_by_key(|(_, (_, due))| *due)?;
            if due > Instant::now() {
                return Some(due);
            }
            self.held_events.swap_remove(index);
            if let Ok(cq) = self.cqs.get_mut(id) {
                cq.moderation.gathered = 0;
                self.fire(id);
            }
        }
    }
}

impl Engine {
    /// A count or a period of zero turns moderation off.
    pub fn moderate_cq(&mut self, id: Id<Cq>, count: u16, period: Duration) -> Result<()> {
        let core = &mut self.core;
        if !core.device(core.contexts[core.cqs.get(id)?.context].device).limits.cq_moderation {
            return Err(Error::Unsupported("moderation of completion events"));
        }
        let moderation = &mut core.cqs[id].moderation;
        (moderation.count, moderation.period) = (if period.is_zero() { 0 } else { count }, period);
        Ok(())
    }
}
