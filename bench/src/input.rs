//! The numbered events that a trial sends, and the ledger that checks what comes of them.

use sandpost_tests::Message;
use serde::Deserialize;

pub const ORDER_BYTES: usize = 240;
/// Events cycle through this many values of `customer`.
pub const CUSTOMERS: usize = 1_000;

const ID_DIGITS: usize = 10;
/// Each run of zeros is a field that `write_payload` fills in.
const ORDER_START: &str = concat!(
    r#"{"id":"0000000000","type":"t0000","customer":"c0000","currency":"EUR","#,
    r#""items":[{"sku":"TEA-11","qty":2,"cents":0000}"#
);
const ITEM: &str = r#",{"sku":"MUG-27","qty":3,"cents":1250}"#;
const ITEM_TOTAL: u64 = 3 * 1250;
const ORDER_END: [&str; 2] = [r#"],"note":""#, r#""}"#];

#[derive(Clone)]
pub struct Input {
    template: Vec<u8>,
    /// None if the payload is not an order, and must come back unchanged.
    order: Option<Layout>,
    /// Events cycle through these subjects.
    pub subjects: Vec<String>,
    pub headers: Vec<(String, String)>,
    types: usize,
    /// How many outputs each event must have.
    pub outputs: usize,
}

#[derive(Clone, Copy)]
struct Layout {
    id_at: usize,
    type_at: usize,
    customer_at: usize,
    cents_at: usize,
    /// What all items but the first add up to.
    rest: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Priced<'a> {
    id: &'a str,
    total: u64,
}

impl Input {
    /// An order of exactly this size, with as many items as fit.
    pub fn order(bytes: usize) -> Self {
        let room = bytes - ORDER_START.len() - ORDER_END.concat().len();
        let items = room / ITEM.len();
        let note = "x".repeat(room % ITEM.len());
        let text = [ORDER_START, &ITEM.repeat(items), ORDER_END[0], &note, ORDER_END[1]].concat();
        let after = |key: &str| text.find(key).unwrap() + key.len();
        let order = Layout {
            id_at: after(r#"id":""#),
            type_at: after(r#":"t"#),
            customer_at: after(r#":"c"#),
            cents_at: after(r#"cents":"#),
            rest: items as u64 * ITEM_TOTAL,
        };
        Self { template: text.into(), order: Some(order), ..Self::blob(0) }
    }

    /// A payload that is only a number and filler.
    pub fn blob(bytes: usize) -> Self {
        let template = vec![b'x'; bytes];
        let subjects = vec!["orders.created".into()];
        Self { template, order: None, subjects, headers: Vec::new(), types: 1, outputs: 1 }
    }

    /// Spreads events over the subjects `orders.r0000` and up.
    pub fn over_subjects(self, count: usize) -> Self {
        Self { subjects: (0..count).map(|index| format!("orders.r{index:04}")).collect(), ..self }
    }

    /// Spreads events over the types `t0000` and up.
    pub fn over_types(self, types: usize) -> Self {
        Self { types, ..self }
    }

    pub fn with_headers(self, count: usize) -> Self {
        let header = |index| (format!("X-Header-{index}"), format!("a value of usual length, {index}"));
        Self { headers: (0..count).map(header).collect(), ..self }
    }

    pub fn with_outputs(self, outputs: usize) -> Self {
        Self { outputs, ..self }
    }

    pub fn bytes(&self) -> usize {
        self.template.len()
    }

    pub fn write_payload(&self, number: usize, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.template);
        let payload = &mut out[start..];
        let Some(order) = self.order else {
            write_digits(&mut payload[..ID_DIGITS], number);
            return;
        };
        write_digits(&mut payload[order.id_at..][..ID_DIGITS], number);
        write_digits(&mut payload[order.type_at..][..4], number % self.types);
        write_digits(&mut payload[order.customer_at..][..4], number % CUSTOMERS);
        write_digits(&mut payload[order.cents_at..][..4], first_cents(number));
    }

    pub fn message(&self, number: usize) -> Message {
        let mut payload = Vec::new();
        self.write_payload(number, &mut payload);
        Message { subject: self.subjects[number % self.subjects.len()].clone(), headers: self.headers.clone(), payload }
    }

    /// The number of the event for which this is the right output, if there is one.
    fn cause_of(&self, output: &[u8]) -> Option<usize> {
        let Some(order) = self.order else {
            let (id, filler) = output.split_at_checked(ID_DIGITS)?;
            return str::from_utf8(id).ok()?.parse().ok().filter(|_| *filler == self.template[ID_DIGITS..]);
        };
        let priced: Priced = serde_json::from_slice(output).ok()?;
        priced.id.parse().ok().filter(|&number| priced.total == 2 * first_cents(number) as u64 + order.rest)
    }
}

/// The price of the first item. It varies, so that no output is right for a neighbouring event.
fn first_cents(number: usize) -> usize {
    1_000 + number % 9_000
}

fn write_digits(field: &mut [u8], mut value: usize) {
    for digit in field.iter_mut().rev() {
        *digit = b'0' + (value % 10) as u8;
        value /= 10;
    }
}

/// Knows which outputs are still owed, and panics at one that is wrong or one too many.
pub struct Ledger<'a> {
    pub input: &'a Input,
    owed: Vec<u16>,
    open: usize,
}

impl<'a> Ledger<'a> {
    pub fn new(input: &'a Input) -> Self {
        Self { input, owed: Vec::new(), open: 0 }
    }

    /// Returns the number of the next event to send.
    pub fn issue(&mut self) -> usize {
        self.owed.push(self.input.outputs as u16);
        self.open += 1;
        self.owed.len() - 1
    }

    pub fn issue_messages(&mut self, count: usize) -> Vec<Message> {
        (0..count).map(|_| self.input.message(self.issue())).collect()
    }

    /// Returns the number of the output's event.
    pub fn check(&mut self, output: &[u8]) -> usize {
        let shown = || String::from_utf8_lossy(&output[..output.len().min(200)]);
        let number = self.input.cause_of(output).unwrap_or_else(|| panic!("a wrong output: {}", shown()));
        let owed = self.owed.get_mut(number).filter(|owed| **owed > 0);
        let owed = owed.unwrap_or_else(|| panic!("an output too many: {}", shown()));
        *owed -= 1;
        self.open -= usize::from(*owed == 0);
        number
    }

    /// Checks outputs that must settle all that is owed, and returns their events' numbers.
    pub fn close(&mut self, outputs: &[Message]) -> Vec<usize> {
        let numbers = outputs.iter().map(|output| self.check(&output.payload)).collect();
        assert_eq!(self.open, 0, "some events lack outputs");
        numbers
    }

    pub fn issued(&self) -> usize {
        self.owed.len()
    }

    /// How many events are still owed an output.
    pub fn open(&self) -> usize {
        self.open
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::native::price::price;

    /// Issues `events` orders, and closes the ledger with the prices of `answered`, changed by `spoil`.
    fn close(events: usize, answered: &[usize], spoil: (&str, &str)) {
        let input = Input::order(ORDER_BYTES);
        let mut ledger = Ledger::new(&input);
        ledger.issue_messages(events);
        let priced = |&number| String::from_utf8(price(&input.message(number).payload).unwrap()).unwrap();
        let outputs = answered.iter().map(priced).map(|text| Message::new("out", text.replace(spoil.0, spoil.1)));
        ledger.close(&outputs.collect::<Vec<_>>());
    }

    #[test]
    fn an_order_has_the_size_asked_for_and_its_price_is_accepted() {
        for bytes in [ORDER_BYTES, 16_000, 1_000_000] {
            let input = Input::order(bytes);
            let order = input.message(12_345).payload;
            assert_eq!((order.len(), input.cause_of(&price(&order).unwrap())), (bytes, Some(12_345)));
        }
    }

    #[test]
    #[should_panic = "a wrong output"]
    fn a_wrong_total_fails() {
        close(1, &[0], ("}", "0}"));
    }

    #[test]
    #[should_panic = "an output too many"]
    fn a_repeated_output_fails() {
        close(2, &[1, 1], ("", ""));
    }

    #[test]
    #[should_panic = "lack outputs"]
    fn a_missing_output_fails() {
        close(2, &[1], ("", ""));
    }
}
