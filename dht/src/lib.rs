//! A distributed hashtable on ftcore.
