//! Numbers the modules and the locations, once for all processes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::{io, mem};

use foldhash::HashMap;

use super::namer::{Namer, Request};
use super::output::Packets;
use crate::symbols::Module;
use crate::trace::packet::NO_PROCESS;
use crate::trace::{Location, LocationId, ModuleId, schema};

pub struct Code {
    module_ids: HashMap<Arc<Module>, ModuleId>,
    /// By id, from 1.
    modules: Vec<Arc<Module>>,
    locations: HashMap<Location, LocationId>,
    unwritten: schema::Code,
    unnamed: Vec<Request>,
    namer: Namer,
    packets: Packets,
}

impl Code {
    pub fn new(packets: Packets, skims_glibc: bool) -> io::Result<Self> {
        Ok(Self {
            module_ids: HashMap::default(),
            modules: Vec::new(),
            locations: HashMap::default(),
            unwritten: schema::Code::default(),
            unnamed: Vec::new(),
            namer: Namer::new(packets.clone(), skims_glibc)?,
            packets,
        })
    }

    pub fn module(&mut self, path: &[u8], build_id: &[u8]) -> ModuleId {
        let module =
            Arc::new(Module { path: OsStr::from_bytes(path).into(), build_id: build_id.into() });
        *self.module_ids.entry(module.clone()).or_insert_with(|| {
            self.unwritten
                .modules
                .push(schema::Module { path: path.into(), build_id: build_id.into() });
            self.modules.push(module);
            ModuleId(self.modules.len() as u32)
        })
    }

    pub fn location(&mut self, location: Location) -> LocationId {
        let id = LocationId(self.locations.len() as u32);
        *self.locations.entry(location).or_insert_with(|| {
            let Location { module, address } = location;
            self.unwritten
                .locations
                .push(schema::Location { module: module.0, address: address.0 });
            if let Some(index) = (module.0 as usize).checked_sub(1) {
                self.unnamed.push(Request {
                    location: id,
                    module: self.modules[index].clone(),
                    address,
                });
            }
            id
        })
    }

    pub fn ask_for_names(&mut self) {
        if !self.unnamed.is_empty() {
            self.namer.ask(mem::take(&mut self.unnamed));
        }
    }

    /// Writes what is new, which must come before any batch that refers to it.
    pub fn flush(&mut self) {
        if !self.unwritten.locations.is_empty() {
            self.packets.send(NO_PROCESS, &mem::take(&mut self.unwritten));
        }
    }

    pub fn finish(mut self) {
        self.ask_for_names();
        self.namer.finish();
    }
}
