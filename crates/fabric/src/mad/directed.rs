//! What a node's subnet management interface does with a directed-route SMP (section 14.2.2).

use verbsim_wire::Lid;
use verbsim_wire::mad::Mad;
use verbsim_wire::mad::smp::{DirectedRoute, MAX_HOPS};

const DIRECTION: (usize, u8) = (4, 0x80);
const HOP_POINTER: usize = 6;
const RETURN_PATH: usize = 192;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Arrived,
    Exit(u8),
    /// The directed part ends at this switch, and the rest is routed by LID.
    Lid(Lid),
}

pub(super) fn turn_back(mad: &mut Mad) {
    mad.bytes_mut()[DIRECTION.0] |= DIRECTION.1;
}

/// Whether the directed part begins at the sender.
pub(super) fn starts_directed(mad: &Mad) -> bool {
    let route = DirectedRoute::decode(mad.bytes());
    Lid::PERMISSIVE == if route.returning { route.destination } else { route.source }
}

/// Whether a sender at `port` may send this SMP.
pub(super) fn can_start(mad: &Mad, port: u8, is_switch: bool) -> bool {
    let route = DirectedRoute::decode(mad.bytes());
    let is_at_an_end =
        route.hop_pointer == if route.returning { route.hop_count.wrapping_add(1) } else { 0 };
    route.hop_count <= MAX_HOPS
        && (!starts_directed(mad)
            || (is_at_an_end && step(&mut mad.clone(), port, is_switch).is_some()))
}

/// Moves the hop pointer on at a node that the SMP entered by `port`, or starts from. `None`
/// discards the SMP. The pointer moves one way only, so that every route ends.
pub(super) fn step(mad: &mut Mad, port: u8, is_switch: bool) -> Option<Step> {
    let route = DirectedRoute::decode(mad.bytes());
    let (pointer, count) = (route.hop_pointer, route.hop_count);
    if count > MAX_HOPS || pointer > count + 1 {
        return None;
    }
    // An adapter forwards nothing: it can only start a route, through the port it was given.
    let leave = |exit: u8, is_start: bool| {
        (exit != 0 && (is_switch || (is_start && exit == port))).then_some(Step::Exit(exit))
    };
    let finish = |lid: Lid| match lid {
        Lid::PERMISSIVE => Some(Step::Arrived),
        _ => is_switch.then_some(Step::Lid(lid)),
    };
    let bytes = mad.bytes_mut();
    if route.returning {
        let Some(next) = pointer.checked_sub(1) else { return Some(Step::Arrived) };
        bytes[HOP_POINTER] = next;
        match next {
            0 => finish(route.source),
            _ => leave(route.return_path[usize::from(next)], next == count),
        }
    } else if pointer > count {
        Some(Step::Arrived)
    } else {
        if pointer > 0 {
            bytes[RETURN_PATH + usize::from(pointer)] = port;
        }
        bytes[HOP_POINTER] = pointer + 1;
        if pointer == count {
            finish(route.destination)
        } else {
            leave(route.initial_path[usize::from(pointer) + 1], pointer == 0)
        }
    }
}
