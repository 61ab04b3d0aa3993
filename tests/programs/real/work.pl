# Hashes of arrays, a growing string, regular expressions and a sort.
use strict;
use warnings;

srand 1;
my (%table, $text);
for my $step (1 .. 100_000) {
    my $key = int rand 5000;
    $step % 7 ? push @{ $table{$key} }, 'x' x rand 200 : delete $table{$key};
    $text .= "$key ";
}
$text =~ s/(\d)(\d+)/$2$1/g;
print join(' ', map { "$_=" . length join '', @{ $table{$_} } } sort keys %table), "\n";
print unpack('%32C*', $text), "\n";
