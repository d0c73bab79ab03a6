//! The bounded cache behind plans and compiled code.

use rustc_hash::FxHashMap;
use std::borrow::Borrow;
use std::hash::Hash;

/// A map that forgets the least recently used entries when their weights exceed its capacity.
pub struct Cache<K, V> {
    entries: FxHashMap<K, Entry<V>>,
    capacity: usize,
    weight: usize,
    clock: u64,
}

struct Entry<V> {
    value: V,
    weight: usize,
    used: u64,
}

impl<K: Hash + Eq, V> Cache<K, V> {
    /// An empty cache.
    pub fn new(capacity: usize) -> Self {
        Self { entries: FxHashMap::default(), capacity, weight: 0, clock: 0 }
    }

    /// Raises the capacity to at least this.
    pub fn reserve(&mut self, capacity: usize) {
        self.capacity = self.capacity.max(capacity);
    }

    /// Looks up `key`, which counts as a use.
    pub fn get<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let entry = self.entries.get_mut(key)?;
        self.clock += 1;
        entry.used = self.clock;
        Some(&entry.value)
    }

    /// Adds an entry. It is kept even if it alone is over the capacity.
    pub fn insert(&mut self, key: K, value: V, weight: usize) {
        if self.weight + weight > self.capacity {
            self.shrink_to((self.capacity / 2).min(self.capacity.saturating_sub(weight)));
        }
        self.clock += 1;
        self.weight += weight;
        let replaced = self.entries.insert(key, Entry { value, weight, used: self.clock });
        self.weight -= replaced.map_or(0, |entry| entry.weight);
    }

    /// Evicting half at once keeps the cost of an insertion constant on average.
    fn shrink_to(&mut self, limit: usize) {
        let mut by_age: Vec<_> = self.entries.values().map(|e| (e.used, e.weight)).collect();
        by_age.sort_unstable();
        let mut newest_evicted = 0;
        for (used, weight) in by_age {
            if self.weight > limit {
                self.weight -= weight;
                newest_evicted = used;
            }
        }
        self.entries.retain(|_, entry| entry.used > newest_evicted);
    }
}

#[cfg(test)]
mod tests {
    use super::Cache;

    #[test]
    fn keeps_what_is_in_use_and_stays_bounded() {
        let mut cache = Cache::new(100);
        cache.insert(0, "busy", 10);
        for key in 1..1000 {
            cache.insert(key, "idle", 10);
            assert_eq!(cache.get(&0), Some(&"busy"));
            assert!(cache.entries.len() <= 10);
        }
        assert_eq!(cache.get(&1), None);
    }
}
