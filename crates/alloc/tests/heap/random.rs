//! Random calls on random machines.

use std::sync::{Barrier, Mutex};
use std::{mem, thread};

use clearheap_alloc::chunk::SizeWord;
use clearheap_alloc::setting::{Fit, Setting};
use clearheap_alloc::walk::ChunkState;
use fastrand::Rng;

use crate::support::census;
use crate::support::kernel::{Call, Kernel, Machine};
use crate::support::rig::Rig;
use crate::support::script::{Script, for_seeds};

const STEPS: usize = 600;
/// An audit costs as much as ten steps.
const STEPS_PER_AUDIT: usize = 20;

fn random_rig(rng: &mut Rng) -> Rig {
    Rig::new(Kernel::new(Machine::random(rng)))
}

/// Plays `script` on threads that take turns, come and go, and free each other's blocks.
/// `at_audit` sees the heap now and then.
fn play(rig: &Rig, mut script: Script, mut at_audit: impl FnMut()) {
    let mut threads = vec![rig.unattached(), rig.attach()];
    for step in 0..STEPS {
        match script.rng.u8(..60) {
            0 if threads.len() < 6 => threads.push(rig.attach()),
            1 if threads.len() > 2 => threads.pop().unwrap().detach(),
            2 => {
                let dead = threads.pop().unwrap();
                threads.push(dead.succeed());
            }
            3..8 => script.rng.shuffle(&mut threads),
            _ => {}
        }
        script.step(threads.last().unwrap(), || rig.verify());
        if step % STEPS_PER_AUDIT == 0 {
            rig.audit();
            at_audit();
        }
    }
    assert_eq!(script.failures, 0, "the kernel had memory to spare");
    script.free_all(&threads[0]);
    threads.into_iter().for_each(|thread| thread.detach());
    rig.audit_empty();
}

#[test]
fn default_settings() {
    let mut reached = [false; 6];
    let mut made = Call::ALL.map(|_| 0);
    for_seeds(40, |mut rng| {
        let rig = random_rig(&mut rng);
        play(&rig, Script::new(rng), || {
            let (figures, arenas) = (rig.heap.figures(), rig.walk().arenas().count());
            let now = [
                census::chunks(&rig).iter().any(|chunk| chunk.state == ChunkState::Slab),
                census::chunks(&rig).iter().any(|chunk| chunk.word.has(SizeWord::IS_SLOT)),
                census::regions(&rig).len() > arenas,
                arenas > 1,
                figures.cached > 0,
                figures.arenas.fast > 0,
            ];
            reached.iter_mut().zip(now).for_each(|(ever, now)| *ever |= now);
        });
        Call::ALL.into_iter().for_each(|call| made[call as usize] += rig.kernel().made(call));
    });
    assert!(!reached.contains(&false) && !made.contains(&0), "too tame: {reached:?}, {made:?}");
}

#[test]
fn settings_change_in_mid_run() {
    for_seeds(40, |mut rng| {
        let rig = random_rig(&mut rng);
        let mut script = Script::new(rng);
        script.changes_settings = true;
        play(&rig, script, || {});
    });
}

#[test]
fn each_policy() {
    for_seeds(4, |mut rng| {
        for fit in 0..Fit::ALL.len() {
            let rig = random_rig(&mut rng);
            rig.unattached().set(Setting::Fit, fit);
            play(&rig, Script::new(rng.fork()), || {
                let figures = rig.heap.figures();
                assert_eq!(figures.cached + figures.arenas.fast + figures.arenas.free_slots, 0);
            });
        }
    });
}

#[test]
fn nothing_may_lie_idle() {
    for_seeds(8, |mut rng| {
        let rig = random_rig(&mut rng);
        rig.unattached().set(Setting::TrimThreshold, 0);
        rig.unattached().set(Setting::TopPad, 0);
        play(&rig, Script::new(rng), || {});
    });
}

/// The seed fixes each thread's dice, and the scheduler the rest.
#[test]
fn real_threads_free_each_others_blocks() {
    const THREADS: usize = 6;
    for_seeds(6, |mut rng| {
        let rig = random_rig(&mut rng);
        let changes_settings = rng.bool();
        let mut scripts: Vec<_> = (0..THREADS).map(|_| Script::new(rng.fork())).collect();
        let (left_over, start) = (Mutex::new(Vec::new()), Barrier::new(THREADS));
        let run = |script: &mut Script| {
            script.changes_settings = changes_settings;
            start.wait();
            let thread = rig.attach();
            for _ in 0..STEPS / 2 {
                script.step(&thread, || {});
                if script.rng.u8(..10) == 0 {
                    mem::swap(&mut script.blocks, &mut left_over.lock().unwrap());
                }
            }
            assert_eq!(script.failures, 0, "the kernel had memory to spare");
            thread.detach();
        };
        for _ in 0..3 {
            thread::scope(|scope| {
                scripts.iter_mut().for_each(|script| _ = scope.spawn(|| run(script)));
            });
            rig.audit();
        }
        scripts.iter_mut().for_each(|script| script.free_all(&rig.unattached()));
        rig.unattached().free_all(left_over.into_inner().unwrap());
        rig.audit_empty();
    });
}
