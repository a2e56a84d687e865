//! The smallest state that shows every delivery, and their order.

use ringwater::zab::State;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Numbers(pub Vec<u32>);

impl State for Numbers {
    /// A number to append.
    type Request = u32;
    /// Its place in the list.
    type Reply = usize;
    type Payload = Vec<u32>;

    fn decide(&self, number: u32) -> (Option<Vec<u32>>, usize) {
        (Some(vec![number]), self.0.len())
    }

    fn replay(&mut self, numbers: &Vec<u32>) {
        self.0.extend(numbers);
    }

    fn snapshot(&self) -> Vec<u32> {
        self.0.clone()
    }
}
