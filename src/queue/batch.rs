//! Records packed into one buffer, so that queueing allocates nothing and spilling is one write.

/// What a record holds. `rankpump._engine.interface` has the same numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bytes = 0,
    /// Whole lines, each with its LF.
    Lines = 1,
    Redraw = 2,
    Piece = 3,
    /// The route's stream has ended.
    End = 4,
    /// Text from the launcher, or the queue's own notice that it has dropped output.
    Message = 5,
    Unfinished = 6,
}

const KINDS: [Kind; 7] =
    [Kind::Bytes, Kind::Lines, Kind::Redraw, Kind::Piece, Kind::End, Kind::Message, Kind::Unfinished];

/// Neighbouring records with equal heads are joined, where their kind allows it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Head {
    pub kind: Kind,
    pub tag: u32,
    /// Of the read: in Unix seconds, or for a writer that keeps an index, in its ticks.
    pub time: f64,
}

pub struct Record<'a> {
    pub head: Head,
    /// How many of the rank's bytes `data` stands for.
    pub weight: u64,
    pub data: &'a [u8],
}

/// Four words: kind and tag, time, weight, length.
const HEADER: usize = 32;

#[derive(Default)]
pub struct Batch {
    pub bytes: Vec<u8>,
    /// The last record's head and offset, while it can still grow.
    open: Option<(Head, usize)>,
}

impl From<Vec<u8>> for Batch {
    fn from(bytes: Vec<u8>) -> Self {
        Self { bytes, open: None }
    }
}

fn word(bytes: &[u8], index: usize) -> u64 {
    u64::from_ne_bytes(bytes[8 * index..][..8].try_into().expect("a word has eight bytes"))
}

impl Batch {
    /// Adds the bytes that `fill` appends.
    pub fn push(&mut self, head: Head, weight: usize, fill: impl FnOnce(&mut Vec<u8>)) {
        let start = match self.open {
            Some((open, start)) if open == head => start,
            _ => {
                let first = (head.kind as u64) << 32 | u64::from(head.tag);
                let words = [first, head.time.to_bits(), 0, 0].map(u64::to_ne_bytes);
                self.bytes.extend_from_slice(words.as_flattened());
                self.bytes.len() - HEADER
            }
        };
        fill(&mut self.bytes);
        let record = &mut self.bytes[start..];
        let sizes = [word(record, 2) + weight as u64, (record.len() - HEADER) as u64];
        record[16..HEADER].copy_from_slice(sizes.map(u64::to_ne_bytes).as_flattened());
        self.open = matches!(head.kind, Kind::Bytes | Kind::Lines).then_some((head, start));
    }

    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            let (header, body) = rest.split_at_checked(HEADER)?;
            let (data, after) = body.split_at(word(header, 3) as usize);
            rest = after;
            let (kind, tag) = (KINDS[(word(header, 0) >> 32) as usize], word(header, 0) as u32);
            let head = Head { kind, tag, time: f64::from_bits(word(header, 1)) };
            Some(Record { head, weight: word(header, 2), data })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_join_only_where_nothing_is_lost_by_it() {
        let mut batch = Batch::default();
        let pushes = [(Kind::Bytes, 1), (Kind::Bytes, 1), (Kind::Bytes, 2), (Kind::Piece, 2), (Kind::Piece, 2)];
        for (kind, tag) in pushes {
            batch.push(Head { kind, tag, time: 1.5 }, 3, |out| out.push(b'x'));
        }
        let sizes: Vec<_> = batch.records().map(|r| (r.head.tag, r.weight, r.data.len())).collect();
        assert_eq!(sizes, [(1, 6, 2), (2, 3, 1), (2, 3, 1), (2, 3, 1)]);
    }
}
