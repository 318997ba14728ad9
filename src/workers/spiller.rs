//! Moves a stalled queue's backlog to disk. It has a thread of its own, because a disk can hang too.

use std::sync::Arc;
use std::thread;

use crate::event::Event;
use crate::queue::spill_file::Spool;
use crate::shared::Shared;

pub fn run(shared: &Arc<Shared>, id: usize) {
    let mut spool = Spool::default();
    loop {
        let mut state = shared.lock();
        let queue = &mut state.queues[id];
        if queue.is_detached() {
            return state.leave_queue(id);
        }
        let limit = queue.spill_limit();
        let Some(batch) = queue.begin_spill() else {
            queue.spiller = Some(thread::current());
            drop(state);
            thread::park();
            continue;
        };
        drop(state);
        let stored = spool.store(&batch.bytes, &shared.spill_folder, limit);
        let mut state = shared.lock();
        let extent = stored.map_err(|error| state.events.push(Event::SpillFailed(id, error))).ok();
        state.queues[id].end_spill(batch, extent);
    }
}
