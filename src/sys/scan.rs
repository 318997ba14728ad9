//! The loop that every labelled byte goes through.

use memchr::memchr_iter;

/// Appends `text` with `joint` in place of each LF, and says whether `text` is all ASCII.
pub fn replace_newlines(text: &[u8], joint: &[u8], out: &mut Vec<u8>) -> bool {
    if joint == b"\n" {
        out.extend_from_slice(text);
        return text.is_ascii();
    }
    #[cfg(target_arch = "x86_64")]
    if text.len() >= avx2::SHORTEST_TEXT && joint.len() <= avx2::BLOCK && is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has AVX2.
        let (rest, is_ascii) = unsafe { avx2::replace_most(text, joint, out) };
        return line_by_line(rest, joint, out) && is_ascii;
    }
    line_by_line(text, joint, out)
}

fn line_by_line(text: &[u8], joint: &[u8], out: &mut Vec<u8>) -> bool {
    let mut start = 0;
    for end in memchr_iter(b'\n', text) {
        out.extend_from_slice(&text[start..end]);
        out.extend_from_slice(joint);
        start = end + 1;
    }
    out.extend_from_slice(&text[start..]);
    text.is_ascii()
}

/// Scans and copies in one pass, with no call for each line. Every copy is of a whole block, and
/// what it writes too much is overwritten by the next.
#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::{
        __m256i, _mm256_cmpeq_epi8, _mm256_movemask_epi8, _mm256_or_si256, _mm256_set1_epi8, _mm256_setzero_si256,
    };

    pub const BLOCK: usize = 64;
    /// A block, and a block's worth after its last byte.
    pub const SHORTEST_TEXT: usize = 2 * BLOCK;
    /// Enough for a block of nothing but LFs with the longest joint, and one copy more.
    const ROOM: usize = BLOCK * BLOCK + BLOCK;

    type Block = [__m256i; 2];

    /// Returns the end of `text` that it has left, and whether the rest was ASCII.
    #[target_feature(enable = "avx2")]
    pub fn replace_most<'a>(mut text: &'a [u8], joint: &[u8], out: &mut Vec<u8>) -> (&'a [u8], bool) {
        let mut padded = [0; BLOCK];
        padded[..joint.len()].copy_from_slice(joint);
        let (newlines, mut all_bits) = (_mm256_set1_epi8(b'\n' as i8), _mm256_setzero_si256());
        while text.len() >= SHORTEST_TEXT {
            out.reserve(ROOM);
            let (start, last_safe, mut len) = (out.as_mut_ptr(), out.capacity() - ROOM, out.len());
            while text.len() >= SHORTEST_TEXT && len <= last_safe {
                // SAFETY: each read is of a block that starts at most a block into `text`, which has
                // two. Each write is of a block that starts at most BLOCK * BLOCK after the `len` that
                // was checked, as no byte grows to more than a block; `ROOM` covers that.
                unsafe {
                    let load = |from: *const u8| from.cast::<Block>().read_unaligned();
                    let store = |at: usize, block: Block| start.add(at).cast::<Block>().write_unaligned(block);
                    let block = load(text.as_ptr());
                    store(len, block);
                    all_bits = _mm256_or_si256(all_bits, _mm256_or_si256(block[0], block[1]));
                    let mask = |half| u64::from(_mm256_movemask_epi8(_mm256_cmpeq_epi8(half, newlines)) as u32);
                    let (mut found, mut copied) = (mask(block[0]) | mask(block[1]) << 32, 0);
                    while found != 0 {
                        let at = found.trailing_zeros() as usize;
                        len += at - copied;
                        store(len, load(padded.as_ptr()));
                        (len, copied, found) = (len + joint.len(), at + 1, found & (found - 1));
                        store(len, load(text.as_ptr().add(copied)));
                    }
                    len += BLOCK - copied;
                }
                text = &text[BLOCK..];
            }
            // SAFETY: every byte up to `len` has been written, and it is within the capacity.
            unsafe { out.set_len(len) };
        }
        (text, _mm256_movemask_epi8(all_bits) == 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_is_a_split_and_a_join(
            runs in prop::collection::vec((prop_oneof![Just(b'\n'), Just(b'a'), any::<u8>()], 1..150usize), 0..8),
            joint in prop::collection::vec(any::<u8>(), 0..70),
        ) {
            let text: Vec<u8> = runs.into_iter().flat_map(|(byte, count)| vec![byte; count]).collect();
            let mut out = b"kept".to_vec();
            prop_assert_eq!(replace_newlines(&text, &joint, &mut out), text.is_ascii());
            let lines: Vec<_> = text.split(|&byte| byte == b'\n').collect();
            prop_assert_eq!(out, [b"kept".to_vec(), lines.join(&joint[..])].concat());
        }
    }
}
