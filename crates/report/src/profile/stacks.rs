//! A profile's stacks, with names: a tree that has a node for each frame, inlined ones too.

use std::collections::BTreeMap;
use std::iter;
use std::ops::{Index, Range};
use std::path::PathBuf;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::measure::Amounts;
use crate::runtime;
use crate::symbols::{FileAddress, Module, Resolver, Unusable, demangle};
use crate::trace::{Location, LocationId, ModuleId, StackId, Trace};

/// A node's place in the tree. A parent comes before its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub u32);

/// A call's place in the list of distinct ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallId(pub u32);

/// A stack: its innermost frame, and the rest.
#[derive(Clone, Copy)]
pub struct Node {
    pub parent: NodeId,
    pub call: CallId,
    /// Whether the compiler put the frame's code into its parent's.
    pub is_inlined: bool,
}

/// A place in the source, as far as it is known.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Call {
    pub function: Option<Rc<str>>,
    pub file: Option<Rc<str>>,
    pub line: Option<u32>,
    pub module: Rc<Module>,
    /// Only for want of a function.
    pub address: Option<FileAddress>,
}

pub struct Stacks {
    pub calls: Vec<Call>,
    /// The first is the empty stack.
    pub nodes: Vec<Node>,
    /// Each stack that has allocated, once or more.
    pub rows: Vec<(NodeId, Amounts)>,
    pub nameless: BTreeMap<PathBuf, Unusable>,
}

impl NodeId {
    pub const EMPTY: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl CallId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Call {
    /// Its function, or else where it is.
    pub fn name(&self) -> String {
        match (&self.function, self.module.name(), self.address) {
            (Some(function), ..) => function.to_string(),
            (None, module, None) if module.is_empty() => "(no stack)".into(),
            (None, module, None) => module,
            (None, module, Some(FileAddress(address))) if module.is_empty() => {
                format!("{address:#x}")
            }
            (None, module, Some(FileAddress(address))) => format!("{module}+{address:#x}"),
        }
    }

    /// What follows its name: `name.c:12`, or else the module.
    pub fn place(&self) -> String {
        let file = self.file.as_deref().and_then(|file| file.rsplit('/').next());
        match (file, self.line) {
            (Some(file), Some(line)) => format!("{file}:{line}"),
            (Some(file), None) => file.into(),
            (None, _) if self.function.is_some() => self.module.name(),
            (None, _) => String::new(),
        }
    }
}

impl Stacks {
    fn new() -> Self {
        let empty = Node { parent: NodeId::EMPTY, call: CallId(0), is_inlined: false };
        let (calls, nodes) = (vec![Call::default()], vec![empty]);
        Self { calls, nodes, rows: Vec::new(), nameless: BTreeMap::new() }
    }

    /// Takes the names from the trace, and any that it lacks from the modules' files.
    pub fn name(
        trace: &Trace,
        tree: &[(StackId, LocationId)],
        by_stack: Vec<(StackId, Amounts)>,
    ) -> Self {
        let (mut stacks, mut namer) = (Self::new(), Namer::default());
        let mut nodes = vec![NodeId::EMPTY];
        for &(parent, location) in tree {
            let calls = namer.calls_at(trace, location, &mut stacks).iter().enumerate();
            let node = calls.fold(nodes[parent.index()], |parent, (depth, &call)| {
                stacks.push(Node { parent, call, is_inlined: depth > 0 })
            });
            nodes.push(node);
        }
        stacks.rows =
            by_stack.into_iter().map(|(stack, amounts)| (nodes[stack.index()], amounts)).collect();
        stacks
    }

    /// The frames of a stack, innermost first. The empty stack has one that says so.
    pub fn frames(&self, stack: NodeId) -> impl Iterator<Item = Node> {
        let parent = |node: &Node| (node.parent != NodeId::EMPTY).then(|| self[node.parent]);
        iter::successors(Some(self[stack]), parent)
    }

    /// The same, with one stack for all that differ only in their lines.
    pub fn by_function(&self) -> Self {
        let mut merger = Merger::new();
        merger.add(self, |call| Call { line: None, ..call.clone() }, |amounts| amounts);
        merger.stacks
    }

    /// What each stack has more than in `base`. They are matched by their functions' names, which
    /// outlast an edit and a rebuild, as lines, addresses and folders do not. Of glibc only the
    /// function that was called counts, for what is known of its inside depends on debug data.
    pub fn less(&self, base: &Self) -> Self {
        let modules = |stacks: &Self| -> HashSet<_> {
            stacks.calls.iter().map(|call| call.module.build_id.clone()).collect()
        };
        let common = &modules(self) & &modules(base);
        let mut first_seen = HashMap::default();
        let mut standing_for = |call: &Call| {
            let address = call.address.filter(|_| common.contains(&call.module.build_id));
            let call = Call { line: None, address, ..call.clone() };
            let (mut name, is_glibc) = (call.name(), call.module.is_glibc());
            if is_glibc {
                name = runtime::plain_name(name.trim_end_matches("_impl"));
            }
            first_seen.entry((name, is_glibc)).or_insert(call).clone()
        };
        let mut merger = Merger { skips_inside_glibc: true, ..Merger::new() };
        merger.add(self, &mut standing_for, |amounts| amounts);
        merger.add(base, &mut standing_for, |amounts| -amounts);
        merger.stacks
    }

    fn push(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        NodeId(self.nodes.len() as u32 - 1)
    }

    fn intern(&mut self, known: &mut HashMap<Call, CallId>, call: Call) -> CallId {
        *known.entry(call).or_insert_with_key(|call| {
            self.calls.push(call.clone());
            CallId(self.calls.len() as u32 - 1)
        })
    }
}

impl Index<NodeId> for Stacks {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node.index()]
    }
}

impl Index<CallId> for Stacks {
    type Output = Call;

    fn index(&self, call: CallId) -> &Call {
        &self.calls[call.index()]
    }
}

/// Looks each location up once, and demangles each symbol once.
#[derive(Default)]
struct Namer {
    /// Into `calls`.
    located: HashMap<LocationId, Range<usize>>,
    calls: Vec<CallId>,
    known: HashMap<Call, CallId>,
    functions: HashMap<String, Rc<str>>,
    modules: HashMap<ModuleId, Rc<Module>>,
    resolver: Resolver,
}

impl Namer {
    /// Outermost first, and at least one.
    fn calls_at(&mut self, trace: &Trace, location: LocationId, stacks: &mut Stacks) -> &[CallId] {
        let range = self.located.get(&location).cloned().unwrap_or_else(|| {
            let start = self.calls.len();
            self.look_up(trace, location, stacks);
            self.located.insert(location, start..self.calls.len());
            start..self.calls.len()
        });
        &self.calls[range]
    }

    #[cold]
    fn look_up(&mut self, trace: &Trace, id: LocationId, stacks: &mut Stacks) {
        let Location { module, address } = trace.location(id);
        let module = self
            .modules
            .entry(module)
            .or_insert_with(|| trace.module(module).clone().into())
            .clone();
        let found;
        let frames = match trace.frames(id) {
            Some(frames) => frames,
            // Code that was made at run time, or the kernel's, has no file.
            None if !module.path.is_absolute() => &[],
            None => {
                let frames = self.resolver.resolve(&module, address).unwrap_or_else(|cause| {
                    stacks.nameless.insert(module.path.clone(), cause);
                    Vec::new()
                });
                found = Vec::from_iter(frames.into_iter().map(Into::into));
                &found
            }
        };
        for frame in frames.iter().rev() {
            let function = self.functions.entry(frame.name.clone());
            let function = function.or_insert_with_key(|symbol| demangle(symbol).into()).clone();
            let (function, file) = (Some(function), frame.file.as_deref().map(Rc::from));
            let call =
                Call { function, file, line: frame.line, module: module.clone(), address: None };
            self.calls.push(stacks.intern(&mut self.known, call));
        }
        if frames.is_empty() {
            let call = Call { module, address: Some(address), ..Call::default() };
            self.calls.push(stacks.intern(&mut self.known, call));
        }
    }
}

/// Makes one tree of others, in which equal stacks are one.
struct Merger {
    stacks: Stacks,
    calls: HashMap<Call, CallId>,
    children: HashMap<(NodeId, CallId), NodeId>,
    rows: HashMap<NodeId, usize>,
    /// Whether to leave out glibc's calls to itself.
    skips_inside_glibc: bool,
}

impl Merger {
    fn new() -> Self {
        let (calls, children, rows) = Default::default();
        Self { stacks: Stacks::new(), calls, children, rows, skips_inside_glibc: false }
    }

    fn add(
        &mut self,
        from: &Stacks,
        map_call: impl FnMut(&Call) -> Call,
        map_amounts: impl Fn(Amounts) -> Amounts,
    ) {
        let stacks = &mut self.stacks;
        stacks.nameless.extend(from.nameless.clone());
        let calls = from.calls.iter().map(map_call);
        let calls: Vec<_> = calls.map(|call| stacks.intern(&mut self.calls, call)).collect();

        let may_skip = |call: &Call| self.skips_inside_glibc && call.module.is_glibc();
        let in_glibc: Vec<_> = from.calls.iter().map(may_skip).collect();

        let mut nodes = vec![NodeId::EMPTY];
        for node in &from.nodes[1..] {
            if in_glibc[node.call.index()] && in_glibc[from[node.parent].call.index()] {
                nodes.push(nodes[node.parent.index()]);
                continue;
            }
            let (parent, call) = (nodes[node.parent.index()], calls[node.call.index()]);
            let child = self.children.entry((parent, call));
            nodes.push(*child.or_insert_with(|| stacks.push(Node { parent, call, ..*node })));
        }
        for &(node, amounts) in &from.rows {
            let row = *self.rows.entry(nodes[node.index()]).or_insert_with_key(|&node| {
                stacks.rows.push((node, Amounts::default()));
                stacks.rows.len() - 1
            });
            stacks.rows[row].1 += map_amounts(amounts);
        }
    }
}
