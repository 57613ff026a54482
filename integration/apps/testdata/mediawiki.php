<?php
// A maintenance script in which two users work on a wiki. It prints what MediaWiki answers.
use MediaWiki\MediaWikiServices;

require getenv('MW_INSTALL_PATH') . '/maintenance/Maintenance.php';

class Work extends Maintenance {
    private function say($what, $answer) {
        if ($answer instanceof StatusValue && !$answer->isOK()) {
            throw new Exception("$what: $answer");
        }
        DeferredUpdates::doUpdates();
        echo $what, ': ', $answer instanceof StatusValue ? 'ok' : json_encode($answer), "\n";
    }

    private function page($title) {
        return MediaWikiServices::getInstance()->getWikiPageFactory()->newFromTitle(Title::newFromText($title));
    }

    private function edit($user, $title, $text) {
        $this->say("edit $title", $this->page($title)->doUserEditContent(new WikitextContent($text), $user, 'An edit'));
    }

    private function workAs($name) {
        $services = MediaWikiServices::getInstance();
        $user = User::createNew($name);
        $groups = $services->getUserGroupManager();
        $this->say('groups', [
            $groups->addUserToGroup($user, 'sysop'), $groups->addUserToGroup($user, 'sysop'),
            $groups->addUserToGroup($user, 'bot'), $groups->removeUserFromGroup($user, 'bot'),
        ]);
        $options = $services->getUserOptionsManager();
        foreach (['first', 'second'] as $nickname) {
            $options->setOption($user, 'nickname', $nickname);
            $options->saveOptions($user);
        }
        $this->edit($user, 'Shared', "It's $name, ünïcödé 🙂, \\ ON DUPLICATE KEY UPDATE [[$name]] [[Category:Notes]] {{Box}}");
        $this->edit($user, $name, '#REDIRECT [[Shared]]');
        $this->edit($user, 'User talk:Admin', "From $name");
        $watchlist = $services->getWatchlistManager();
        foreach ([null, '2100-01-01', '2101-01-01'] as $expiry) {
            $this->say('watch', $watchlist->addWatch($user, Title::newFromText('Shared'), $expiry));
        }
        return $user;
    }

    private function protect($user) {
        $cascade = false;
        $this->say('protect', $this->page('Reserved')->doUpdateRestrictions(['create' => 'sysop'], ['create' => 'infinity'], $cascade, 'Reserved', $user));
    }

    public function execute() {
        $services = MediaWikiServices::getInstance();
        $ann = $this->workAs('Ann');
        $bob = $this->workAs('Bob');
        $this->protect($ann);
        $this->say('move', $services->getMovePageFactory()->newMovePage(Title::newFromText('Shared'), Title::newFromText('Moved'))->move($ann, 'A move'));
        $this->say('delete', $services->getDeletePageFactory()->newDeletePage($this->page('Bob'), $ann)->deleteUnsafe('A deletion'));
        $this->say('undelete', $services->getUndeletePageFactory()->newUndeletePage($this->page('Bob'), $ann)->undeleteUnsafe('A mistake'));
        $this->say('block', $services->getBlockUserFactory()->newBlockUser($bob, $ann, 'infinity', 'A block')->placeBlockUnsafe());
        $this->say('unblock', $services->getUnblockUserFactory()->newUnblockUser($bob, $ann, 'A mistake')->unblockUnsafe());
        $this->say('jobs', array_unique(array_column($services->getJobRunner()->run([])['jobs'], 'status')));
        $this->say('read', $this->page('Moved')->getContent()->getText());
    }
}

$maintClass = Work::class;
require RUN_MAINTENANCE_IF_MAIN;
