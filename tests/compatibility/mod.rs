//! Files as users of a release have them.
//!
//! Never edit, regenerate or delete what is in `stored/`. If a change breaks one of these tests, mend the change. Each new
//! version of a format adds files.

mod stored;
