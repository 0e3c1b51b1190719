//! Copies of messages that have been sent, in case they must be sent again.
//!
//! Thousands wait at once, for long enough to fall out of the processor's caches. So small ones are packed into shared
//! buffers, which are read again only if a message is not accepted.

use std::cell::RefCell;

use bytes::{BufMut, Bytes, BytesMut};
use sandpost_core::event::Post;

/// A larger message costs more to copy than to keep.
const MOST_PACKED_BYTES: usize = 8 << 10;
const BUFFER_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct Retainer(RefCell<BytesMut>);

pub enum Retained {
    Packed(Bytes),
    Whole(Box<Post>),
}

impl Retainer {
    pub fn retain(&self, post: &Post) -> Retained {
        if post.size() > MOST_PACKED_BYTES {
            return Retained::Whole(Box::new(post.clone()));
        }
        let mut buffer = self.0.borrow_mut();
        if buffer.capacity() < 2 * MOST_PACKED_BYTES {
            buffer.reserve(BUFFER_BYTES);
        }
        postcard::to_io(post, (&mut *buffer).writer()).expect("a buffer takes any write");
        Retained::Packed(buffer.split().freeze())
    }
}

impl Retained {
    pub fn is_packed(&self) -> bool {
        matches!(self, Self::Packed(_))
    }

    pub fn subject(&self) -> &str {
        match self {
            Self::Packed(packed) => postcard::from_bytes(packed).expect("a post begins with its subject"),
            Self::Whole(post) => &post.subject,
        }
    }

    pub fn restore(self) -> Post {
        match self {
            Self::Packed(packed) => postcard::from_bytes(&packed).expect("`retain` wrote it"),
            Self::Whole(post) => *post,
        }
    }
}

#[cfg(test)]
mod tests {
    use sandpost_core::header::Header;

    use super::*;

    #[test]
    fn a_message_of_any_size_comes_back_as_it_was() {
        let retainer = Retainer::default();
        let mut rng = fastrand::Rng::with_seed(3);
        let post = |number| Post {
            subject: format!("a.{number}"),
            headers: vec![Header::new("A", "1"); rng.usize(..3)],
            payload: vec![number; rng.usize(..2 * MOST_PACKED_BYTES)].into(),
        };
        let posts: Vec<_> = (0..100).map(post).collect();
        let copies: Vec<_> = posts.iter().map(|post| retainer.retain(post)).collect();
        for (post, copy) in posts.into_iter().zip(copies) {
            assert_eq!(copy.subject(), post.subject);
            assert_eq!(copy.restore(), post);
        }
    }
}
