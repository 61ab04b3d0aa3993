//! The kernel's list of what is mapped where.

use std::ffi::OsStr;
use std::fmt::{self, Display};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clearheap_text::printable;

use super::Target;
use crate::address::{Address, Span};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Permissions {
    pub read: bool,
    pub write: bool,
    pub execute: bool,
}

impl Display for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letter = |set, letter| if set { letter } else { '-' };
        write!(
            f,
            "{}{}{}",
            letter(self.read, 'r'),
            letter(self.write, 'w'),
            letter(self.execute, 'x')
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Backing {
    /// Private memory that starts as zeros. The name is empty, or such as `[heap]`.
    Anonymous {
        name: String,
    },
    /// The kernel's own, such as `[vdso]`.
    Kernel {
        name: String,
    },
    File {
        path: PathBuf,
        offset: u64,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Mapping {
    pub span: Span,
    pub permissions: Permissions,
    pub backing: Backing,
    /// Bytes in RAM. A core does not say.
    pub resident: Option<u64>,
    /// Of those, the bytes that another process maps too.
    pub(super) shared: u64,
    /// Bytes in swap or in reserved huge pages, which RSS leaves out.
    pub(super) elsewhere: u64,
}

impl Mapping {
    pub(super) fn new(span: Span, permissions: Permissions, backing: Backing) -> Self {
        Self { span, permissions, backing, resident: None, shared: 0, elsewhere: 0 }
    }

    /// Whether it is readable memory of the kind that heaps and stacks are made of.
    pub fn is_anonymous(&self) -> bool {
        self.permissions.read && matches!(self.backing, Backing::Anonymous { .. })
    }

    pub(super) fn is_touched(&self) -> bool {
        self.resident != Some(0) || self.elsewhere > 0
    }

    pub fn path(&self) -> Option<&Path> {
        match &self.backing {
            Backing::File { path, .. } => Some(path),
            _ => None,
        }
    }

    /// Parses `/proc/PID/maps` or `smaps`. Paths need not be UTF-8.
    pub(super) fn parse_all(text: &[u8]) -> Vec<Self> {
        let mut mappings: Vec<Self> = Vec::new();
        for line in text.split(|&byte| byte == b'\n') {
            // The names of figures start with a capital; addresses are in lower case.
            if !line.first().is_some_and(u8::is_ascii_uppercase) {
                mappings.extend(Self::parse(line));
            } else if let Some(mapping) = mappings.last_mut() {
                mapping.add_figure(line);
            }
        }
        mappings
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        let mut text = || str::from_utf8(fields.next()?).ok();
        let ((start, end), mode, offset) = (text()?.split_once('-')?, text()?, hex(text()?)?);
        let backing = match fields.nth(2).unwrap_or_default().trim_ascii_start() {
            name @ [b'[', b'v' | b'u', ..] => Backing::Kernel { name: printable(name) },
            name @ ([] | [b'[', ..]) => Backing::Anonymous { name: printable(name) },
            path => Backing::for_path(path, offset),
        };
        let [read, write, execute] = ['r', 'w', 'x'].map(|letter| mode.contains(letter));
        let span = Address(hex(start)?).to(Address(hex(end)?));
        Some(Self::new(span, Permissions { read, write, execute }, backing))
    }

    fn add_figure(&mut self, line: &[u8]) -> Option<()> {
        let (name, value) = line.split_at(memchr::memchr(b':', line)?);
        let figure = match name {
            b"Rss" => self.resident.insert(0),
            b"Shared_Clean" | b"Shared_Dirty" => &mut self.shared,
            b"Swap" | b"Private_Hugetlb" | b"Shared_Hugetlb" => &mut self.elsewhere,
            _ => return None,
        };
        let kibibytes = str::from_utf8(value[1..].strip_suffix(b"kB")?.trim_ascii()).ok()?;
        *figure += kibibytes.parse::<u64>().ok()? << 10;
        Some(())
    }
}

impl Backing {
    pub(super) fn for_path(path: &[u8], offset: u64) -> Self {
        // The kernel backs anonymous `MAP_HUGETLB` memory with a file of this name.
        if path.starts_with(b"/anon_hugepage") {
            return Self::Anonymous { name: "[huge pages]".into() };
        }
        Self::File { path: OsStr::from_bytes(path).into(), offset }
    }
}

/// A loaded program or library.
pub(crate) struct Module<'target> {
    pub path: &'target Path,
    /// From its first mapping to its last. The bss may go on beyond.
    pub span: Span,
}

impl<'target> Module<'target> {
    pub(super) fn all(target: &'target Target) -> Vec<Self> {
        let mut modules: Vec<Self> = Vec::new();
        let mut follows_module = false;
        for mapping in &target.mappings {
            let Backing::File { path, offset } = &mapping.backing else { continue };
            match modules.last_mut() {
                Some(module) if follows_module && module.goes_on_in(mapping) => {
                    module.span.end = mapping.span.end
                }
                _ => {
                    // Reading a device's memory may have effects, so those are not even looked at.
                    follows_module = *offset == 0
                        && !mapping.permissions.write
                        && !path.starts_with("/dev")
                        && target
                            .bytes(mapping.span.start.span(4))
                            .is_none_or(|magic| magic == object::elf::ELFMAG);
                    modules.extend(follows_module.then_some(Self { path, span: mapping.span }));
                }
            }
        }
        modules
    }

    /// The loader keeps a file's parts close to their places in it. A program may map its own file
    /// again anywhere, as node does.
    fn goes_on_in(&self, mapping: &Mapping) -> bool {
        const FARTHEST: u64 = 1 << 30;
        matches!(&mapping.backing, Backing::File { path, offset }
            if path == self.path && (mapping.span.start - self.span.start).abs_diff(*offset) < FARTHEST)
    }

    pub fn name(&self) -> String {
        file_name(self.path)
    }

    /// Whether its name is that of glibc's main library.
    pub fn is_libc(&self) -> bool {
        is_libc(self.path)
    }
}

pub(crate) fn file_name(path: &Path) -> String {
    printable(path.file_name().unwrap_or_default().as_bytes())
}

pub(super) fn is_libc(path: &Path) -> bool {
    let name = file_name(path);
    name.starts_with("libc.so.6") || name.starts_with("libc-2.")
}
