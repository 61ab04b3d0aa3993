//! The pkg-config files: `clearheap` for the shared library, `clearheap-static` for the archive.
//!
//! A program that allocates only through `new` or `strdup` never mentions `malloc`, and a linker
//! drops a library that nothing mentions. The flags here make it keep ours.

use std::path::Path;

use super::{File, Layout};
use crate::error::{Error, Result, Status};

/// What the archive needs. Before glibc 2.34, thread keys are not in libc itself.
const STATIC_FLAGS: &str = "-umalloc -lpthread";

pub fn files(layout: &Layout) -> Result<[File; 2]> {
    let (prefix, libdir) = (escape(&layout.prefix)?, escape(&layout.libdir)?);
    let file = |name: &str, libs: &str| {
        let (description, version) = (env!("CARGO_PKG_DESCRIPTION"), env!("CARGO_PKG_VERSION"));
        let text = format!(
            "prefix={prefix}\n\
             libdir={libdir}\n\
             includedir=${{prefix}}/include\n\
             \n\
             Name: {name}\n\
             Description: {description}\n\
             Version: {version}\n\
             Cflags: -I${{includedir}}\n\
             Libs: {libs}\n\
             Libs.private: {STATIC_FLAGS}\n"
        );
        (layout.libdir.join(format!("pkgconfig/{name}.pc")), text.into_bytes())
    };

    // The loader searches /usr by itself, and distributions forbid a run path that names it.
    let rpath = if layout.prefix == Path::new("/usr") { "" } else { ",-rpath,${libdir}" };
    // One word that stands alone: CMake moves `-Wl,` flags away from `-L` and `-l`, and pkgconf
    // stops escaping paths where two of them meet.
    let keep = "-Wl,-L${libdir},--push-state,--no-as-needed,-lclearheap,--pop-state";
    let shared = format!("-L${{libdir}} -lclearheap {keep}{rpath}");
    let archive = format!("${{libdir}}/libclearheap.a {STATIC_FLAGS}");
    Ok([file("clearheap", &shared), file("clearheap-static", &archive)])
}

/// `path` as the value of a variable.
fn escape(path: &Path) -> Result<String> {
    let refuse = |why| {
        Error::new(Status::Usage, format!("cannot install into {path:?}: linker flags {why}"))
    };
    let mut escaped = String::new();
    for character in path.to_str().ok_or_else(|| refuse("must be UTF-8".to_owned()))?.chars() {
        // Nothing protects these from `-Wl,`, from a run path, or from pkg-config's own variables.
        if ",:$".contains(character) || character.is_control() {
            return Err(refuse(format!("cannot name a path with {character:?}")));
        }
        if " \"'#\\".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    Ok(escaped)
}
