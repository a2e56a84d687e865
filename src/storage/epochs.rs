//! Which leader epoch wrote which offsets, and Kafka's `leader-epoch-checkpoint` file.

use crate::record::{LeaderEpoch, Offset};

/// Each epoch with its first offset. Both ascend.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    pub fn latest(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|&(epoch, _)| epoch)
    }

    /// Starts `epoch` at `start`, unless it has started. An epoch that wrote nothing is forgotten.
    pub fn begin(&mut self, epoch: LeaderEpoch, start: Offset) {
        if Some(epoch) > self.latest() {
            self.forget_from(start);
            self.0.push((epoch, start));
        }
    }

    /// The epoch that wrote `offset`, or that will.
    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0[..self.0.partition_point(|&(_, start)| start <= offset)]
            .last()
            .map(|&(epoch, _)| epoch)
    }

    /// The largest epoch up to `asked`, and where it ends. `None` if `asked` is yet to come.
    pub fn end_of(&self, asked: LeaderEpoch, log_end: Offset) -> Option<(LeaderEpoch, Offset)> {
        let (known, later) = self.0.split_at(self.0.partition_point(|&(epoch, _)| epoch <= asked));
        match later.first() {
            Some(&(_, end)) => Some((known.last().map_or(asked, |&(epoch, _)| epoch), end)),
            None => (self.latest() == Some(asked)).then_some((asked, log_end)),
        }
    }

    pub fn forget_from(&mut self, offset: Offset) {
        self.0.truncate(self.0.partition_point(|&(_, start)| start < offset));
    }

    pub fn forget_before(&mut self, log_start: Offset) {
        if let Some(current) = self.at(log_start) {
            self.0.retain(|&(epoch, _)| epoch >= current);
            self.0[0].1 = log_start;
        }
    }

    pub fn encode(&self) -> String {
        let lines: String =
            self.0.iter().map(|(epoch, start)| format!("{} {start}\n", epoch.0)).collect();
        format!("0\n{}\n{lines}", self.0.len())
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?;
        let mut epochs = Self::default();
        for line in text.lines().skip(2) {
            let (epoch, start) = line.split_once(' ')?;
            epochs.begin(LeaderEpoch::from_wire(epoch.parse().ok()?)?, Offset(start.parse().ok()?));
        }
        (epochs.encode() == text).then_some(epochs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_ends_where_the_next_that_wrote_anything_starts() {
        let mut epochs = Epochs::default();
        for (epoch, start) in [(2, 0), (3, 10), (5, 10), (6, 25)] {
            epochs.begin(LeaderEpoch(epoch), Offset(start));
        }
        let end_of = |asked| {
            epochs.end_of(LeaderEpoch(asked), Offset(30)).map(|(epoch, end)| (epoch.0, end.0))
        };
        let expected = [(1, 0), (2, 10), (2, 10), (2, 10), (5, 25), (6, 30)].map(Some);
        assert_eq!([1, 2, 3, 4, 5, 6].map(end_of), expected);
        assert_eq!(end_of(7), None);

        epochs.forget_before(Offset(12));
        assert_eq!(epochs.encode(), "0\n2\n5 12\n6 25\n");
        assert_eq!(Epochs::decode(b"0\n2\n5 12\n6 25\n"), Some(epochs));
        assert_eq!(Epochs::decode(b"0\n2\n5 12\n"), None);
    }
}
