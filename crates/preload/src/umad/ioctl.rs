//! Registering and unregistering agents.

use std::ffi::c_void;
use std::io;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;
use verbsim_abi::umad::*;
use verbsim_ipc::umad::{Agent, Request};

use super::Umad;

impl Umad {
    /// # Safety
    /// `argument` is null, or points to what `request` takes.
    pub(super) unsafe fn control(&self, request: u32, argument: *mut c_void) -> io::Result<()> {
        let id = match request {
            IB_USER_MAD_ENABLE_PKEY if self.was_used.load(Relaxed) => {
                return Err(Errno::INVAL.into());
            }
            IB_USER_MAD_ENABLE_PKEY => {
                self.has_pkeys.store(true, Relaxed);
                return Ok(());
            }
            IB_USER_MAD_REGISTER_AGENT
            | IB_USER_MAD_REGISTER_AGENT2
            | IB_USER_MAD_UNREGISTER_AGENT
                if argument.is_null() =>
            {
                return Err(Errno::FAULT.into());
            }
            IB_USER_MAD_UNREGISTER_AGENT => {
                // SAFETY: this request takes the agent's number.
                return self.unregister(unsafe { argument.cast::<u32>().read_unaligned() });
            }
            IB_USER_MAD_REGISTER_AGENT => {
                // SAFETY: this request takes this structure.
                let wanted = unsafe { argument.cast::<ib_user_mad_reg_req>().read_unaligned() };
                self.register(first_version(wanted))?
            }
            IB_USER_MAD_REGISTER_AGENT2 => {
                let argument = argument.cast::<ib_user_mad_reg_req2>();
                // SAFETY: this request takes this structure.
                let wanted = unsafe { argument.read_unaligned() };
                if wanted.flags & !IB_USER_MAD_USER_RMPP != 0 {
                    // SAFETY: as above. The caller learns which flags there are.
                    unsafe { (&raw mut (*argument).flags).write_unaligned(IB_USER_MAD_USER_RMPP) };
                    return Err(Errno::INVAL.into());
                }
                let was_used = self.was_used.load(Relaxed);
                let id = self.register(second_version(wanted))?;
                self.has_pkeys.fetch_or(!was_used, Relaxed);
                id
            }
            _ => return Err(Errno::NOTTY.into()),
        };
        // SAFETY: both registration structures begin with the field for the agent's number.
        unsafe { argument.cast::<u32>().write_unaligned(id) };
        Ok(())
    }

    fn register(&self, agent: Agent) -> io::Result<u32> {
        let id = self.call(&Request::Register(agent))?;
        self.was_used.store(true, Relaxed);
        self.agents.fetch_or(1 << id, Relaxed);
        self.rmpp_agents
            .fetch_or(u32::from(agent.rmpp_version != 0 && !agent.user_rmpp) << id, Relaxed);
        Ok(id)
    }

    fn unregister(&self, id: u32) -> io::Result<()> {
        self.call(&Request::Unregister(id))?;
        self.agents.fetch_and(!(1 << id), Relaxed);
        self.rmpp_agents.fetch_and(!(1 << id), Relaxed);
        Ok(())
    }
}

fn first_version(wanted: ib_user_mad_reg_req) -> Agent {
    let [high, middle, low] = wanted.oui;
    Agent {
        qpn: wanted.qpn.into(),
        class: wanted.mgmt_class,
        class_version: wanted.mgmt_class_version,
        methods: wanted.method_mask,
        oui: u32::from_be_bytes([0, high, middle, low]),
        rmpp_version: wanted.rmpp_version,
        user_rmpp: false,
    }
}

fn second_version(wanted: ib_user_mad_reg_req2) -> Agent {
    Agent {
        qpn: wanted.qpn,
        class: wanted.mgmt_class,
        class_version: wanted.mgmt_class_version,
        methods: wanted.method_mask,
        oui: wanted.oui,
        rmpp_version: wanted.rmpp_version,
        user_rmpp: wanted.flags & IB_USER_MAD_USER_RMPP != 0,
    }
}
