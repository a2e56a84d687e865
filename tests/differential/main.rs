//! Seeded sequences of valid and invalid requests go to Ringwater and to Apache Kafka, and the
//! answers are compared field by field. Only what [`intended`] names may differ.
//!
//! `tests/differential/run` starts the two brokers. A failure prints its seed and the fields;
//! `SEEDS=7..8 LOG=1` repeats that one, and prints every request with our answer.

mod admin;
mod dice;
mod fields;
mod groups;
mod intended;
mod offsets;
mod pair;
mod records;
mod transactions;

use self::pair::{Outcome, Pair};

#[test]
#[ignore = "needs tests/differential/run"]
fn classic_groups_answer_as_in_kafka() {
    compare(|pair| groups::sequence(pair, &[groups::Protocol::Classic]));
}

#[test]
#[ignore = "needs tests/differential/run"]
fn consumer_groups_answer_as_in_kafka() {
    compare(|pair| groups::sequence(pair, &[groups::Protocol::Consumer]));
}

#[test]
#[ignore = "needs tests/differential/run"]
fn mixed_groups_answer_as_in_kafka() {
    compare(|pair| {
        groups::sequence(pair, &[groups::Protocol::Classic, groups::Protocol::Consumer])
    });
}

#[test]
#[ignore = "needs tests/differential/run"]
fn administration_answers_as_in_kafka() {
    compare(admin::sequence);
}

#[test]
#[ignore = "needs tests/differential/run"]
fn partitions_answer_as_in_kafka() {
    compare(records::sequence);
}

#[test]
#[ignore = "needs tests/differential/run"]
fn transactions_answer_as_in_kafka() {
    compare(transactions::sequence);
}

/// A sequence ends at its first difference, after which the brokers may be in different states.
fn compare(sequence: fn(&mut Pair) -> Outcome) {
    let seeds = std::env::var("SEEDS").unwrap_or("0..50".into());
    let (first, end) = seeds.split_once("..").expect("write SEEDS=FIRST..END");
    let failed: Vec<u64> = (first.parse().unwrap()..end.parse().unwrap())
        .filter(|&seed| {
            let outcome = sequence(&mut Pair::connect(seed));
            outcome.inspect_err(|report| println!("seed {seed}: {report}\n")).is_err()
        })
        .collect();
    assert!(failed.is_empty(), "the answers differ with seeds {failed:?}");
}
