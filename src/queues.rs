//! All of an engine's queues. It notes which have changed, so that the cost of a change does not grow with their number.

use std::ops::{Index, IndexMut};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::queue::Queue;

#[derive(Default)]
pub struct Queues {
    by_id: FxHashMap<usize, Queue>,
    /// No number is used twice.
    pub next_id: usize,
    changed: FxHashSet<usize>,
    /// Those that changed while the reader was gathering, and whose consumers may have been left asleep.
    deferred: FxHashSet<usize>,
}

impl Queues {
    pub fn add(&mut self, queue: Queue) {
        self.by_id.insert(self.next_id, queue);
        self.next_id += 1;
    }

    pub fn remove(&mut self, id: usize) {
        self.by_id.remove(&id);
    }

    pub fn ids_where(&self, holds: impl Fn(&Queue) -> bool) -> Vec<usize> {
        self.by_id.iter().filter(|(_, queue)| holds(queue)).map(|(&id, _)| id).collect()
    }

    /// Visits each queue that has changed. One that is visited while `is_gathering` is visited again after that.
    pub fn visit_changed(&mut self, is_gathering: bool, mut visit: impl FnMut(usize, &mut Queue)) {
        let deferred = (!is_gathering).then(|| self.deferred.drain());
        for id in deferred.into_iter().flatten().chain(self.changed.iter().copied()) {
            if let Some(queue) = self.by_id.get_mut(&id) {
                visit(id, queue);
            }
        }
        if is_gathering {
            self.deferred.extend(&self.changed);
        }
        self.changed.clear();
    }
}

impl Index<usize> for Queues {
    type Output = Queue;

    fn index(&self, id: usize) -> &Queue {
        &self.by_id[&id]
    }
}

impl IndexMut<usize> for Queues {
    fn index_mut(&mut self, id: usize) -> &mut Queue {
        self.changed.insert(id);
        self.by_id.get_mut(&id).expect("a queue is not used after it was freed")
    }
}
