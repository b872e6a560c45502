//! The kinds and states of a queue pair. Discriminants are the kernel's, which verbs shares.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $code:literal $text:literal),* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum $name { $($variant = $code),* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            #[inline]
            pub fn from_code(code: u32) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text),* }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }
    };
}

named_enum!(
    /// The transport service of a queue pair.
    QpType {
        Smi = 0 "SMI", Gsi = 1 "GSI", Rc = 2 "RC", Uc = 3 "UC", Ud = 4 "UD",
        RawIpv6 = 5 "RAW_IPV6", RawEthertype = 6 "RAW_ETHERTYPE", RawPacket = 8 "RAW_PACKET",
        XrcInitiator = 9 "XRC_INI", XrcTarget = 10 "XRC_TGT",
    }
);

named_enum!(
    /// Where a queue pair stands in its life cycle.
    QpState {
        Reset = 0 "RESET", Init = 1 "INIT", Rtr = 2 "RTR", Rts = 3 "RTS",
        Sqd = 4 "SQD", Sqe = 5 "SQE", Error = 6 "ERR",
    }
);

named_enum!(
    /// The state of automatic path migration.
    MigrationState { Migrated = 0 "MIGRATED", Rearm = 1 "REARM", Armed = 2 "ARMED" }
);

impl QpType {
    /// Whether requests are acknowledged and retried.
    #[inline]
    pub fn is_reliable(self) -> bool {
        matches!(self, Self::Rc | Self::XrcInitiator | Self::XrcTarget)
    }

    /// Whether the queue pair has one fixed peer.
    #[inline]
    pub fn is_connected(self) -> bool {
        self.is_reliable() || self == Self::Uc
    }
}

impl QpState {
    /// Whether arriving packets are processed.
    #[inline]
    pub fn receives(self) -> bool {
        matches!(self, Self::Rtr | Self::Rts | Self::Sqd | Self::Sqe)
    }
}
