//! Turning what each process counts for itself into the counters of ports.

use rustc_hash::FxHashMap;
use verbsim_fabric::topology::PortId;
use verbsim_fabric::{Fabric, Path};
use verbsim_ipc::route::ProcessId;
use verbsim_shm::table::{Counter, MAX_FLOWS, Table};

use crate::Server;

/// Where traffic goes uncounted once a process has used every other flow record.
const OVERFLOW: u32 = MAX_FLOWS as u32 - 1;
/// More than any real count between two looks. A table that says so has been scribbled on.
const IMPLAUSIBLE: u64 = 1 << 56;

struct Flow {
    path: Path,
    /// What the record said when it was last added to the ports.
    folded: [u64; 4],
}

/// The paths on which one process has sent, in the order of its table's flow records.
#[derive(Default)]
pub(super) struct Flows {
    flows: Vec<Flow>,
    indexes: FxHashMap<Path, u32>,
}

impl Flows {
    pub fn index(&mut self, path: Path) -> u32 {
        if self.flows.len() == OVERFLOW as usize {
            return self.indexes.get(&path).copied().unwrap_or(OVERFLOW);
        }
        *self.indexes.entry(path).or_insert_with_key(|path| {
            self.flows.push(Flow { path: path.clone(), folded: [0; 4] });
            self.flows.len() as u32 - 1
        })
    }

    fn fold(&mut self, table: &Table, fabric: &mut Fabric) {
        for (index, Flow { path, folded }) in (0..).zip(&mut self.flows) {
            let record = table.flow(index);
            let tallies = [
                &record.sent_packets,
                &record.sent_bytes,
                &record.returned_packets,
                &record.returned_bytes,
            ];
            let now = tallies.map(|tally| tally.get());
            let news: [u64; 4] = std::array::from_fn(|at| now[at].wrapping_sub(folded[at]));
            *folded = now;
            if news.iter().any(|count| *count > IMPLAUSIBLE) {
                continue;
            }
            if news[..2] != [0, 0] {
                fabric.count(path, news[0], news[1]);
            }
            if news[2..] != [0, 0] {
                fabric.count(&reversed(path, fabric), news[2], news[3]);
            }
        }
    }
}

fn reversed(path: &Path, fabric: &Fabric) -> Path {
    let exits = path.exits.iter().rev().filter_map(|exit| fabric.peer(*exit)).collect();
    Path { source: path.destination, destination: path.source, exits, multicast: false }
}

impl Server {
    /// Brings the traffic counters of every port up to date.
    pub(crate) fn fold_traffic(&mut self) {
        for process in self.verbs.processes.values_mut() {
            process.flows.fold(&process.table, &mut self.fabric);
        }
    }

    /// One of a port's `hw_counters`: the sum over all processes, living and dead.
    pub(crate) fn adapter_counter(&self, id: PortId, counter: Counter) -> u64 {
        let Some(interface) = self.nodes.by_port(id) else { return 0 };
        let port = interface.port;
        let there = self.verbs.on_node(interface.node);
        let retired = self.verbs.retired.get(&id).map_or(0, |counts| counts[counter as usize]);
        there
            .map(|it| it.table.counter(port.device, port.port, counter).get())
            .fold(retired, u64::wrapping_add)
    }

    /// Counts a packet that the fabric process dropped on a port's behalf.
    pub(crate) fn count_for_adapter(&mut self, id: PortId, counter: Counter) {
        self.verbs.retired.entry(id).or_insert([0; Counter::ALL.len()])[counter as usize] += 1;
    }

    pub(crate) fn flow_index(&mut self, process: ProcessId, path: Path) -> u32 {
        self.verbs.processes.get_mut(&process).map_or(OVERFLOW, |it| it.flows.index(path))
    }

    /// Keeps the counts of a process whose table is about to go.
    pub(super) fn retire_traffic(&mut self, id: ProcessId) {
        let Some(process) = self.verbs.processes.get_mut(&id) else { return };
        process.flows.fold(&process.table, &mut self.fabric);
        for interface in self.nodes.interfaces(process.caller.node) {
            let retired = self.verbs.retired.entry(interface.id).or_insert([0; Counter::ALL.len()]);
            for (sum, &counter) in retired.iter_mut().zip(Counter::ALL) {
                let count =
                    process.table.counter(interface.port.device, interface.port.port, counter);
                *sum = sum.wrapping_add(count.get());
            }
        }
    }
}
