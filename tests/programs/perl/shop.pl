# A small shop in Mojolicious.
use Mojolicious::Lite -signatures;
use Mojo::JSON qw(decode_json encode_json);

sub items ($count) { [map { { name => 'item ' . $_ * 7919 % 1000, price => $_ * 1.5 } } 1 .. $count] }

get '/items/:id' => sub ($c) {
    my @found = sort { $a->{name} cmp $b->{name} } @{ decode_json encode_json items(50) };
    $c->render(inline => '% for (@$found) {' . "\n" . '<li><%= $_->{name} %>' . "\n% }", found => \@found);
};

app->log->level('error');
app->start;
