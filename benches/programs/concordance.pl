# Splits generated lines into words, and lists the places where each pair of words occurs.
use strict;
use warnings;

my $scale = shift;
srand 1;
my @lines = map {
    join ' ', map { 'word' . int(rand() * rand() * 600) } 0 .. 3 + rand 10
} 1 .. 20_000 * $scale;

my %places;
for my $number (0 .. $#lines) {
    my @words = split ' ', $lines[$number];
    push @{ $places{"$words[$_ - 1] $words[$_]"} }, { line => $number, column => $_ } for 1 .. $#words;
}

my $length = 0;
for my $pair (sort keys %places) {
    $length += length join ', ', map { "$_->{line}:$_->{column}" } @{ delete $places{$pair} };
}
print "$length\n";
