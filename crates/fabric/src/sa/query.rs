//! A request's component mask, and the table of records that match it (section 15.4).

use verbsim_wire::mad::sa::{Selected, selector, status};
use verbsim_wire::mad::{Mad, Method, Status, get_bits};

use crate::mad::MAX_MESSAGE;
use crate::manager::SM_KEY;

/// The most bytes of records in a response.
pub const MAX_TABLE: usize = MAX_MESSAGE - Mad::SIZE;

/// The width in bits of each component of a record, in order and with no gaps.
pub type Components = &'static [u16];

#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub attribute: u16,
    pub modifier: u32,
    pub mask: u64,
    pub template: &'a [u8],
    pub is_trusted: bool,
    /// Every method but GetTable is about a single record.
    pub wants_one: bool,
}

impl<'a> Query<'a> {
    pub fn new(mad: &'a Mad) -> Self {
        Self {
            attribute: mad.attribute(),
            modifier: mad.modifier(),
            mask: mad.sa_components(),
            template: mad.data(),
            is_trusted: get_bits(mad.bytes(), 288, 64) == SM_KEY,
            wants_one: mad.method() != Method::GET_TABLE,
        }
    }

    /// Whether all of these components are given.
    pub fn has(&self, components: u64) -> bool {
        self.mask & components == components
    }

    pub fn given<T>(&self, component: u64, value: T) -> Option<T> {
        self.has(component).then_some(value)
    }

    pub fn without(self, components: u64) -> Self {
        Self { mask: self.mask & !components, ..self }
    }

    pub fn matches(&self, components: Components, record: &[u8]) -> bool {
        let mut offset = 0;
        let count = (u64::BITS - self.mask.leading_zeros()) as usize;
        components.iter().take(count).enumerate().all(|(bit, &width)| {
            let field = offset..offset + usize::from(width);
            offset = field.end;
            self.mask >> bit & 1 == 0
                || field.clone().step_by(64).all(|start| {
                    let width = (field.end - start).min(64);
                    get_bits(self.template, start, width) == get_bits(record, start, width)
                })
        })
    }

    /// The first of `offers`, which come best first, that is within the bound that the query sets
    /// on `component`. `size` puts codes in order. A value with no selector is wanted exactly.
    pub fn select(
        &self,
        component: u64,
        bound: Selected,
        size: fn(u8) -> Option<u32>,
        offers: impl IntoIterator<Item = u8>,
    ) -> Option<Selected> {
        let relation = self.given(component >> 1, bound.selector).unwrap_or(selector::EXACTLY);
        let fits = |&offer: &u8| match (relation, size(bound.value)) {
            _ if !self.has(component) || relation == selector::BEST => true,
            (_, None) => false,
            (selector::GREATER, bound) => size(offer) > bound,
            (selector::LESS, bound) => size(offer) < bound,
            (_, bound) => size(offer) == bound,
        };
        offers.into_iter().find(fits).map(Selected::exactly)
    }
}

/// The size of an MTU or a lifetime, whose codes are already in order.
pub fn in_order(code: u8) -> Option<u32> {
    Some(code.into())
}

/// Records of one kind, each padded to a multiple of eight bytes.
#[derive(Default)]
pub struct Table {
    stride: usize,
    bytes: Vec<u8>,
}

impl Table {
    pub fn of(record: &[u8]) -> Self {
        let stride = record.len().next_multiple_of(8);
        let mut bytes = record.to_vec();
        bytes.resize(stride, 0);
        Self { stride, bytes }
    }

    /// Those of `records` that match the query.
    pub fn collect<R: AsRef<[u8]>>(
        query: &Query,
        components: Components,
        records: impl IntoIterator<Item = R>,
    ) -> Result<Self, Status> {
        let mut table = Self::default();
        for record in records.into_iter().filter(|it| query.matches(components, it.as_ref())) {
            if query.wants_one && !table.is_empty() {
                return Err(status::TOO_MANY_RECORDS);
            }
            table.stride = record.as_ref().len().next_multiple_of(8);
            let end = table.bytes.len() + table.stride;
            if end > MAX_TABLE {
                return Err(status::NO_RESOURCES);
            }
            table.bytes.extend_from_slice(record.as_ref());
            table.bytes.resize(end, 0);
        }
        Ok(table)
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn stride(&self) -> usize {
        self.stride
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}
