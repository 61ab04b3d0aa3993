# Writes a history for `git fast-import`: commits that each edit a few lines of a few files.
use strict;
use warnings;

my $scale = shift;
srand 1;
sub line { join(' ', map { 'word' . int rand 500 } 0 .. rand 8) . "\n" }
sub data { 'data ' . length($_[0]) . "\n$_[0]\n" }

my @files = map { [ map { line } 0 .. 20 + rand 400 ] } 1 .. 200 * $scale;
for my $commit (1 .. 1500 * $scale) {
    print "commit refs/heads/main\ncommitter bench <> $commit +0000\n", data("Edit $commit");
    for (0 .. rand 4) {
        my $index = int rand @files;
        my $lines = $files[$index];
        splice @$lines, rand @$lines, rand 3, map { line } 0 .. rand 2 for 0 .. rand 5;
        printf "M 100644 inline folder%d/file%d\n%s", $index % 20, $index, data(join '', @$lines);
    }
}
