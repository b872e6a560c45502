//! The legal changes of a queue pair's state, and the attributes of each (section 11.2.4.2).

use verbsim_wire::QpState::{self, Error, Init, Reset, Rtr, Rts, Sqd, Sqe};
use verbsim_wire::QpType;

use crate::AttrMask;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransitionError {
    #[error("a queue pair cannot go from {from} to {to}; the order is RESET, INIT, RTR, RTS")]
    Illegal { from: QpState, to: QpState },
    #[error("{kind} from {from} to {to} also needs {} in attr_mask", missing.spelled())]
    Missing { kind: QpType, from: QpState, to: QpState, missing: AttrMask },
    #[error("{kind} from {from} to {to} does not take {} in attr_mask", extra.spelled())]
    Extra { kind: QpType, from: QpState, to: QpState, extra: AttrMask },
}

macro_rules! mask {
    ($($bit:ident)*) => { AttrMask::empty()$(.union(AttrMask::$bit))* };
}

/// The required and the optional attributes, for a queue pair that has every attribute.
fn rule(from: QpState, to: QpState) -> Option<(AttrMask, AttrMask)> {
    const RUNNING: AttrMask =
        mask!(CUR_STATE ACCESS_FLAGS QKEY ALT_PATH PATH_MIG_STATE MIN_RNR_TIMER);
    Some(match (from, to) {
        (_, Reset) | (Init | Rtr | Rts | Sqd | Sqe | Error, Error) => (mask!(), mask!()),
        (Reset, Init) => (mask!(PKEY_INDEX PORT ACCESS_FLAGS QKEY), mask!()),
        (Init, Init) => (mask!(), mask!(PKEY_INDEX PORT ACCESS_FLAGS QKEY)),
        (Init, Rtr) => (
            mask!(AV PATH_MTU DEST_QPN RQ_PSN MAX_DEST_RD_ATOMIC MIN_RNR_TIMER),
            mask!(PKEY_INDEX ACCESS_FLAGS QKEY ALT_PATH),
        ),
        (Rtr, Rts) => (mask!(SQ_PSN TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC), RUNNING),
        (Rts | Sqd, Rts) => (mask!(), RUNNING),
        (Rts, Sqd) => (mask!(), mask!(EN_SQD_ASYNC_NOTIFY)),
        (Sqd, Sqd) => (
            mask!(),
            mask!(PORT AV TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC MAX_DEST_RD_ATOMIC ALT_PATH
                ACCESS_FLAGS PKEY_INDEX QKEY MIN_RNR_TIMER PATH_MIG_STATE),
        ),
        (Sqe, Rts) => (mask!(), mask!(CUR_STATE ACCESS_FLAGS QKEY)),
        _ => return None,
    })
}

/// The attributes that each type of queue pair has.
fn attributes(kind: QpType) -> AttrMask {
    const ALL: AttrMask = mask!(CUR_STATE EN_SQD_ASYNC_NOTIFY PORT PKEY_INDEX SQ_PSN);
    const CONNECTED: AttrMask =
        ALL.union(mask!(ACCESS_FLAGS AV PATH_MTU DEST_QPN RQ_PSN ALT_PATH PATH_MIG_STATE));
    const REQUESTER: AttrMask = mask!(TIMEOUT RETRY_CNT RNR_RETRY MAX_QP_RD_ATOMIC);
    const RESPONDER: AttrMask = mask!(MAX_DEST_RD_ATOMIC MIN_RNR_TIMER);
    match kind {
        QpType::Rc => CONNECTED | REQUESTER | RESPONDER,
        QpType::XrcInitiator => CONNECTED | REQUESTER,
        QpType::XrcTarget => CONNECTED | RESPONDER | AttrMask::TIMEOUT,
        QpType::Uc => CONNECTED,
        QpType::Ud | QpType::Smi | QpType::Gsi => ALL | AttrMask::QKEY,
        QpType::RawPacket | QpType::RawIpv6 | QpType::RawEthertype => AttrMask::PORT,
    }
}

pub fn check_transition(
    kind: QpType,
    from: QpState,
    to: QpState,
    mut mask: AttrMask,
) -> Result<(), TransitionError> {
    let (required, optional) = rule(from, to).ok_or(TransitionError::Illegal { from, to })?;
    let has = attributes(kind);
    if matches!(kind, QpType::XrcInitiator | QpType::XrcTarget) {
        // Linux ignores the attributes of the half that an XRC queue pair lacks.
        mask -= attributes(QpType::Rc) - has;
    }
    let missing = (required & has) - mask;
    if !missing.is_empty() {
        return Err(TransitionError::Missing { kind, from, to, missing });
    }
    let extra = mask - ((required | optional) & has) - AttrMask::STATE;
    if !extra.is_empty() {
        return Err(TransitionError::Extra { kind, from, to, extra });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_attribute_is_named() {
        let mask = mask!(STATE AV PATH_MTU DEST_QPN RQ_PSN);
        assert_eq!(check_transition(QpType::Uc, Init, Rtr, mask), Ok(()));
        assert_eq!(
            check_transition(QpType::Rc, Init, Rtr, mask).unwrap_err().to_string(),
            "RC from INIT to RTR also needs IBV_QP_MIN_RNR_TIMER | IBV_QP_MAX_DEST_RD_ATOMIC \
             in attr_mask"
        );
    }

    #[test]
    fn another_types_attribute_is_refused() {
        let mask = mask!(STATE PKEY_INDEX PORT QKEY ACCESS_FLAGS);
        let refusal = check_transition(QpType::Ud, Reset, Init, mask).unwrap_err();
        assert!(matches!(refusal, TransitionError::Extra { extra: AttrMask::ACCESS_FLAGS, .. }));
    }

    #[test]
    fn states_cannot_be_skipped() {
        for (from, to) in [(Reset, Rtr), (Init, Rts), (Error, Init), (Rts, Sqe), (Rtr, Rtr)] {
            let refusal = check_transition(QpType::Rc, from, to, AttrMask::STATE);
            assert_eq!(refusal, Err(TransitionError::Illegal { from, to }));
        }
    }
}
