//! A heap as it stands, in the observer's terms, for an onlooker who comes late.

use super::{ArenaView, Cached, ChunkState, ChunkView, Memory, Result, Walk};
use crate::address::{Address, Block};
use crate::chunk::{HEADER, SizeWord, WORD};
use crate::observer::{Place, Step};

impl<M: Memory + ?Sized> Walk<'_, M> {
    /// Visits steps that lead from no heap to this one, each with the kernel id of the thread whose
    /// tcache it fills, or 0. Unlike real steps, they fill each bin from its front.
    pub fn retell(&self, program_break: Address, mut visit: impl FnMut(Step, i32)) -> Result {
        for arena in self.arenas() {
            self.retell_arena(&arena?, program_break, |step| visit(step, 0))?;
        }
        for mapped in self.mapped() {
            let mapped = mapped?;
            visit(Step::Mapped { block: mapped.block, mapping: mapped.mapping }, 0);
        }
        for tcache in self.tcaches() {
            let tcache = tcache?;
            self.cached(&tcache, |Cached { block, size, is_slot }| {
                let with_slots =
                    is_slot || SizeWord(self.word(block.address() - WORD)?).has(SizeWord::IS_SLOT);
                visit(Step::Cached { block, size, with_slots }, tcache.tid);
                Ok(())
            })?;
        }
        Ok(())
    }

    fn retell_arena(
        &self,
        arena: &ArenaView,
        program_break: Address,
        mut visit: impl FnMut(Step),
    ) -> Result {
        for region in self.regions(arena) {
            let memory = region?;
            let by_break = arena.number == 0 && memory.end <= program_break;
            visit(Step::Grew { arena: arena.number, memory, by_break });
            for chunk in self.chunks(arena, memory) {
                let ChunkView { span: chunk, word, state } = chunk?;
                match state {
                    ChunkState::Free => {}
                    ChunkState::Top => visit(Step::Put { chunk, to: Place::Top }),
                    ChunkState::InUse if word.has(SizeWord::IS_SLOT) => {
                        visit(Step::StandsIn(chunk))
                    }
                    ChunkState::InUse => visit(Step::Carved { chunk, from: chunk }),
                    ChunkState::Slab => {
                        visit(Step::Carved { chunk, from: chunk });
                        self.retell_slab(chunk.start + HEADER, &mut visit)?;
                    }
                }
            }
        }
        self.binned(arena, |to, _, chunk| {
            visit(match Block::at(chunk.start + HEADER) {
                Some(block) if to.is_unmerged() => Step::Kept { block, to },
                _ => Step::Put { chunk, to },
            });
            Ok(())
        })
    }

    fn retell_slab(&self, base: Address, mut visit: impl FnMut(Step)) -> Result {
        let (Some(slab), Some(block)) = (self.slab(base)?, Block::at(base)) else { return Ok(()) };
        visit(Step::SlabMade { block, size: slab.slot_size, count: slab.slots });
        let taken = (0..slab.slots).filter(|&slot| !slab.is_free(slot));
        for block in taken.filter_map(|slot| Block::at(base + slot * slab.slot_size)) {
            visit(Step::Reused { block, from: Place::Slab });
        }
        Ok(())
    }
}
