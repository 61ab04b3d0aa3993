//! Numbers one process's stacks.

use std::collections::BTreeMap;

use clearheap_alloc::address::Address;
use clearheap_wire::{CodeAddress, MAX_DEPTH, MemoId, Module, Stack};
use foldhash::HashMap;

use super::code::Code;
use crate::symbols::FileAddress;
use crate::trace::encoder::Encoder;
use crate::trace::{Event, Location, LocationId, ModuleId, StackId};

pub struct Stacks {
    /// By their start.
    loaded: BTreeMap<Address, Loaded>,
    /// Valid until a module takes another's place.
    locations: HashMap<CodeAddress, LocationId>,
    children: HashMap<(StackId, LocationId), StackId>,
    /// For each stack. Most have one child, and were made just before it, so following these
    /// reads memory in order where `children` would miss the CPU's cache for every frame.
    last_children: Vec<LastChild>,
    /// It rises with each module, which may take the place of other code. Zero is none.
    generation: u32,
}

/// Where the last step from a stack led.
#[derive(Clone, Copy, Default)]
struct LastChild {
    address: CodeAddress,
    generation: u32,
    stack: StackId,
}

struct Loaded {
    number: u32,
    end: Address,
    bias: usize,
    id: ModuleId,
}

/// The stacks that a ring's messages may refer to.
#[derive(Default)]
pub struct History {
    /// The last new one, and all its ancestors but the empty one, outermost first.
    lineage: Vec<StackId>,
    /// By their ids in the thread's memo.
    known: Vec<StackId>,
}

impl History {
    fn remember(&mut self, id: MemoId, stack: StackId) {
        if id.index() >= self.known.len() {
            self.known.resize(id.index() + 1, StackId::EMPTY);
        }
        self.known[id.index()] = stack;
    }
}

impl Default for Stacks {
    fn default() -> Self {
        let (loaded, locations, children) = Default::default();
        Self {
            loaded,
            locations,
            children,
            last_children: vec![LastChild::default()],
            generation: 1,
        }
    }
}

impl Stacks {
    pub fn load(&mut self, module: Module, code: &mut Code) {
        let Module { number, span, bias, path, build_id } = module;
        let below_end = self.loaded.range(..span.end).rev();
        let overlapped: Vec<_> =
            below_end.take_while(|(_, other)| other.end > span.start).collect();
        if overlapped.iter().any(|(_, other)| other.number >= number) {
            return;
        }
        for start in overlapped.into_iter().map(|(&start, _)| start).collect::<Vec<_>>() {
            self.loaded.remove(&start);
        }
        self.locations.retain(|address, _| !span.contains(Address(address.0)));
        self.generation += 1;
        let id = code.module(path, build_id);
        self.loaded.insert(span.start, Loaded { number, end: span.end, bias, id });
    }

    /// The number of a ring's stack. New ones go to `events`.
    #[inline(always)]
    pub fn number(
        &mut self,
        history: &mut History,
        stack: Stack,
        code: &mut Code,
        events: &mut Encoder,
    ) -> StackId {
        match stack {
            Stack::Known(id) => history.known.get(id.index()).copied().unwrap_or_default(),
            Stack::New { shared, fresh, id } => {
                history.lineage.truncate(shared.into());
                let stack = self.follow(&mut history.lineage, fresh, code, events);
                id.inspect(|&id| history.remember(id, stack));
                stack
            }
        }
    }

    /// Adds the `fresh` frames to the last stack of `lineage`.
    #[inline(never)]
    fn follow(
        &mut self,
        lineage: &mut Vec<StackId>,
        fresh: &[CodeAddress],
        code: &mut Code,
        events: &mut Encoder,
    ) -> StackId {
        let mut stack = lineage.last().copied().unwrap_or(StackId::EMPTY);
        for &address in fresh.iter().rev().take(MAX_DEPTH) {
            let last = self.last_children[stack.index()];
            let is_same = last.address == address && last.generation == self.generation;
            stack = if is_same { last.stack } else { self.child(stack, address, code, events) };
            lineage.push(stack);
        }
        stack
    }

    fn child(
        &mut self,
        parent: StackId,
        address: CodeAddress,
        code: &mut Code,
        events: &mut Encoder,
    ) -> StackId {
        let location = match self.locations.get(&address) {
            Some(&location) => location,
            None => self.locate(address, code),
        };
        let stack = *self.children.entry((parent, location)).or_insert_with(|| {
            let new = events.next_stack();
            events.push(Event::Stack { parent, location });
            self.last_children.push(LastChild::default());
            new
        });
        self.last_children[parent.index()] =
            LastChild { address, generation: self.generation, stack };
        stack
    }

    #[cold]
    fn locate(&mut self, address: CodeAddress, code: &mut Code) -> LocationId {
        let below = self.loaded.range(..=Address(address.0)).next_back();
        let module = below.map(|(_, module)| module).filter(|module| address.0 < module.end.0);
        let (module, bias) = module.map_or((ModuleId(0), 0), |module| (module.id, module.bias));
        let id = code.location(Location {
            module,
            address: FileAddress(address.0.wrapping_sub(bias) as u64),
        });
        self.locations.insert(address, id);
        id
    }
}
